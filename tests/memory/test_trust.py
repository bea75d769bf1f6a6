"""What may teach, and what a score may count."""

import re

import pytest

from reflexq.compare import compare
from reflexq.testing import ScriptedEndpoint
from tests.support import calling

LABELLER = "You label a bank's support messages. Reply with the label only."
OBJECT = {"type": "json_schema", "schema": {"type": "object", "required": ["total"]}}


@pytest.fixture
def run(client, name):
    def run(tasks, script, **options):
        options = {"memory": "retrieved", "namespace": name, "concurrency": 1, **options}
        with ScriptedEndpoint(script) as endpoint:
            batch = client.submit(tasks, **calling(endpoint, **{"withhold": False, **options}))
            batch.wait()
        return batch

    return run


@pytest.fixture
def examples(client, name):
    return lambda: [one for one in client.memory(name).lessons(examples=True) if one.question]


@pytest.mark.parametrize(
    ("check", "answer", "is_kept"),
    [
        (OBJECT, '{"total": 7}', False),
        ({"type": "regex", "pattern": r"^\d+$"}, "7", False),
        ({"type": "regex", "pattern": "^(yes|no)$"}, "no", False),
        ({"type": "regex", "pattern": "Total:"}, "Total: 7", False),
        ({"type": "regex", "pattern": r"(?i)^\s*paris\.?$"}, "Paris", True),
        ([{"type": "regex", "pattern": r"\d"}, {"type": "match", "answer": 7}], "7", True),
        ([{"type": "regex", "pattern": "def"}, {"type": "python"}], "def f(): pass", False),
    ],
)
def test_a_pass_is_an_example_only_if_its_content_was_checked(
    run, examples, check, answer, is_kept
):
    [result] = run([{"prompt": "Add up the bill.", "check": check}], answer).results()
    assert (result.passed, len(examples())) == (True, is_kept)


def test_a_check_of_form_still_teaches_the_form_and_a_persons_approval_the_content(run, examples):
    def script(request):
        if request.model == "reflector":
            return "Lesson: Wrap the total in JSON."
        return '{"total": 7}' if "Wrap the total" in request.text else "7"

    tasks = [{"id": n, "prompt": f"Add up bill {n}.", "check": OBJECT} for n in range(3)]
    assert (run(tasks[:2], script).status().passed_by_trial[:2], examples()) == ([1, 1], [])
    gated = run(tasks[2:], script, gate="always")
    gated.approve(2)
    assert gated.wait().passed == len(examples()) == 1


def labelled(system, *numbers):
    asked = "My card number {} has not arrived."
    return [{"system": system, "prompt": asked.format(n), "expected": "late"} for n in numbers]


def test_examples_outlive_a_rewording_and_those_left_out_are_counted(run):
    run(labelled(LABELLER, 1, 2), "late")
    reworded = "You are a classifier of customer messages for a bank. Answer with just the label."
    [trial] = run(labelled(reworded, 3), "late", freeze_memory=True).results()[0].trials
    assert (len(trial.examples), trial.examples_left_out) == (2, {})
    [trial] = run(labelled("Translate this into German.", 4), "late").results()[0].trials
    assert (trial.examples, trial.examples_left_out) == ([], {"system": 2})
    [trial] = run(labelled(LABELLER, 5), "late", max_recall_tokens=12).results()[0].trials
    assert (len(trial.examples), trial.examples_left_out) == (1, {"room": 1, "system": 1})


def test_a_retry_is_not_shown_the_examples_of_an_earlier_wording(run):
    run(labelled(LABELLER, 1), "late")
    [result] = run(labelled(f"{LABELLER} Be polite.", 2), "early", max_trials=2).results()
    assert [len(trial.examples) for trial in result.trials] == [1, 0]


def riddles(prefix="t", dress=str):
    """Nothing that one teaches is of any use to another."""
    return [
        {"id": f"{prefix}{n}", "prompt": dress(f"Open locker {n}."), "expected": f"code {n * 7}"}
        for n in range(10, 16)
    ]


def rote(request):
    number = int(re.findall(r"locker (\d+)", request.messages[-1]["content"], re.I)[0])
    if request.model == "reflector":
        return f"Lesson: For door {number}, turn the dial twice."
    return f"code {number * 7}" if f"door {number}," in request.text else "stuck"


@pytest.mark.parametrize("memory", ["retrieved", "flat"])
def test_what_a_task_or_its_twin_taught_helps_it_and_counts_for_nothing(run, client, name, memory):
    options = {"memory": memory, "max_trials": 1, "max_lessons": 6, "examples": False}
    assert run(riddles(), rote, **options).status().passed == 0
    before = [one.evidence for one in client.memory(name).lessons()]
    twins = riddles("u", lambda prompt: f" {prompt.lower()[:-1]}!")
    again = run(twins, rote, withhold=True, **options)
    assert all(result.passed and result.trials[0].self_taught for result in again.results())
    assert (again.status().recall.shown, again.status().recall.withheld) == (0, 0)
    assert [one.evidence for one in client.memory(name).lessons()] == before
    assert run(twins, rote, freeze_memory=True, **options).status().passed == 0


def test_a_comparison_gives_no_credit_for_what_the_held_out_tasks_twins_taught(stack, name):
    with ScriptedEndpoint(rote) as endpoint:
        report = compare(
            riddles(),
            held_out=riddles("u"),
            arms=["none", "flat", "retrieved"],
            model="actor",
            reflector_model="reflector",
            base_url=endpoint.url,
            batch_id=name,
            max_trials=1,
            max_lessons=6,
        )
    assert [arm.first_try.solved for arm in report.arms.values()] == [0, 0, 0]


def test_a_lesson_that_a_wrong_check_made_look_harmful_returns_with_the_recheck(run, client, name):
    def script(request):
        return "None" if request.model == "reflector" else str("cents" in request.text)

    memory = client.memory(name)
    lesson = memory.add("Count in cents.", "Charge 20 dollars.")
    tasks = [{"prompt": f"Charge {n} dollars.", "expected": "False"} for n in range(100, 150)]
    batch = run(tasks, script, max_trials=1, examples=False, withhold=True, seed=0)
    assert memory.get(lesson.id).state == "retired"
    batch.recheck([task | {"expected": "True"} for task in tasks])
    batch.wait()
    assert memory.get(lesson.id).state == "verified"
    assert run(tasks[:1], script).results()[0].trials[0].lessons == [lesson.id]


def test_only_a_person_replaces_a_persons_answer_and_a_rejected_one_goes(run, examples):
    task = [{"id": "t", "prompt": "Name a colour.", "expected": ["red", "blue", "green"]}]

    def decided(answer, decide):
        batch = run(task, answer, gate="always", max_trials=1, contrast=False)
        decide(batch)
        batch.wait()
        return [example.text for example in examples()]

    run(task, "green")
    assert decided("green", lambda batch: batch.reject("t")) == []
    assert decided("green", lambda batch: batch.edit("t", "red")) == ["red"]
    run(task, "blue")
    assert [example.text for example in examples()] == ["red"]
    assert decided("blue", lambda batch: batch.approve("t")) == ["blue"]


def test_a_recheck_undoes_no_pin_and_no_retirement(run, examples, client, name):
    batch, memory = run(labelled(None, 1, 2), "late", max_trials=1), client.memory(name)
    pinned, retired = examples()
    memory.pin(pinned.id)
    memory.retire(retired.id)
    batch.recheck(check={"type": "match", "answer": "lost"})
    assert batch.wait().passed == 0
    assert [(one.id, one.state) for one in examples()] == [
        (pinned.id, "pinned"),
        (retired.id, "retired"),
    ]
    assert memory.get(pinned.id).text == "late"
    run(labelled(None, 2), "late")
    assert memory.get(retired.id).state == "retired"
