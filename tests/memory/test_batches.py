"""Shared lessons, through the real embedder and a real Chroma."""

import os
import shutil
import signal

import pytest

from reflexq import Client
from reflexq.memory.lesson import Evidence, lesson_id
from reflexq.stack.hold import Hold
from reflexq.testing import ScriptedEndpoint
from reflexq.workers.settings.environment import load_settings
from tests.memory.support import PREAMBLE
from tests.support import (
    LESSON,
    calling,
    cashier,
    charges,
    read_rows,
    reflexq,
    write_rows,
)

LESSONS = [
    {"text": LESSON, "task": "Charge 20 dollars to the customer's card."},
    {"text": "Give river lengths in kilometres.", "task": "How long is the Mississippi river?"},
    {"text": "日期写成年月日。", "task": "把会议安排在下周三下午。"},
]


@pytest.fixture
def endpoint():
    with ScriptedEndpoint(cashier) as endpoint:
        yield endpoint


@pytest.fixture
def run(client, endpoint, name):
    def run(tasks, client=client, **options):
        options = {"memory": "retrieved", "namespace": name, "concurrency": 1, **options}
        options.setdefault("withhold", False)
        batch = client.submit(tasks, **calling(endpoint, **options))
        batch.wait()
        return batch.results()

    return run


@pytest.fixture
def exported(client, tmp_path, name):
    def exported(namespace=name):
        client.memory(namespace).export_file(tmp_path / "exported.jsonl", examples=True)
        return read_rows(tmp_path / "exported.jsonl")

    return exported


@pytest.fixture
def shown(client, name, tmp_path):
    """With LESSONS imported, the texts of those that a prompt is shown."""
    client.memory(name).import_file(write_rows(tmp_path / "in.jsonl", LESSONS))

    def shown(prompt, **options):
        with ScriptedEndpoint("ok") as endpoint:
            options = {"memory": "retrieved", "namespace": name, "withhold": False, **options}
            options = calling(endpoint, **options)
            client.submit([{"prompt": prompt, "expected": "ok"}], **options).wait()
        return [row["text"] for row in LESSONS if row["text"] in endpoint.requests[0].text]

    return shown


@pytest.mark.parametrize("memory", ["retrieved", "flat"])
def test_a_batch_pays_for_its_mistake_once(run, endpoint, exported, memory):
    first, *later = run(charges(5), memory=memory)
    assert [trial.lessons for trial in first.trials] == [[], []]
    assert [[trial.lessons for trial in r.trials] for r in later] == [[[lesson_id(LESSON)]]] * 4
    # Wrong, reflect, right, and one more call to draw a lesson from the change.
    assert len(endpoint.requests) == 4 + 4
    [lesson] = [row for row in exported() if row["kind"] == "lesson"]
    assert (lesson["text"], lesson["task"]) == (LESSON, "Charge 1 dollars to the card.")
    assert (lesson["state"], lesson["evidence"]) == (
        "verified",
        dict(Evidence(shown=4, passed=4, fixes=1)),
    )


def test_a_lesson_from_a_last_trial_reaches_the_next_batch_but_no_other_namespace(run, name):
    assert run(charges(1), max_trials=1)[0].status == "failed"
    assert run(charges(1, start=2), max_trials=1)[0].status == "passed"
    assert run(charges(1, start=3), max_trials=1, namespace=f"{name}-2")[0].status == "failed"


def test_own_memory_neither_reads_nor_writes(run, exported):
    assert [len(result.trials) for result in run(charges(2), memory="own")] == [2, 2]
    assert exported() == []
    run(charges(1))
    assert len(run(charges(1, start=2), memory="own")[0].trials) == 2


def test_frozen_memory_recalls_and_changes_nothing(run, exported):
    run(charges(1))
    before = exported()
    hopeless = {"prompt": "Charge 9 dollars to the card.", "expected": "never"}
    easy, _ = run([*charges(1, start=2), hopeless], freeze_memory=True, withhold=True)
    assert easy.trials[0].passed
    assert exported() == before


def test_lessons_that_workers_write_at_once_are_one_lesson_with_every_source(run, exported):
    hopeless = [task | {"expected": "never"} for task in charges(6)]
    run(hopeless, concurrency=6, max_trials=1)
    [lesson] = [row for row in exported() if row["kind"] == "lesson"]
    assert sorted(source["task_id"] for source in lesson["sources"]) == [t["id"] for t in hopeless]
    assert lesson["state"] == "candidate"


def test_recall_is_by_meaning_in_english_and_chinese_and_may_find_nothing(shown):
    assert shown("Bill the client's credit card for $35.") == [LESSON]
    assert shown("密西西比河有多长？") == ["Give river lengths in kilometres."]
    assert shown("请把例会定在周五上午。") == ["日期写成年月日。"]
    assert shown("Write a haiku about autumn leaves.") == []


def test_the_flat_list_is_the_newest_whatever_the_task(shown):
    newest = [row["text"] for row in LESSONS[1:]]
    assert shown("Charge 5 dollars to the card.", memory="flat", max_lessons=2) == newest


def test_an_export_imports_whole_and_a_retired_lesson_is_not_recalled(
    run, exported, name, tmp_path
):
    run(charges(2))
    rows = [row | {"state": "retired"} for row in exported()]
    copy = f"{name}-copy"
    for _ in range(2):
        reflexq("lessons", "import", write_rows(tmp_path / "in.jsonl", rows), "--namespace", copy)
    reflexq("lessons", "export", tmp_path / "out.jsonl", "--namespace", copy, "--examples")
    assert read_rows(tmp_path / "out.jsonl") == rows
    first = run(charges(1, start=3), namespace=copy, freeze_memory=True)[0].trials[0]
    assert (first.lessons, first.examples) == ([], [])


def test_a_solved_task_is_an_example_for_others_at_no_call_and_never_for_itself(run, endpoint):
    easy = [task | {"expected": n} for n, task in enumerate(charges(2), 1)]
    run(easy[:1])
    again, other = (result.trials[0] for result in run(easy))
    assert (again.examples, len(other.examples), len(endpoint.requests)) == ([], 1, 3)
    assert easy[0]["prompt"] in endpoint.requests[-1].text


def test_an_example_is_shown_only_under_the_system_message_that_it_was_right_for(run):
    tasks = [
        {**task, "system": system, "expected": number}
        for number, (task, system) in enumerate(zip(charges(3), "ABA", strict=True), 1)
    ]
    assert [len(result.trials[0].examples) for result in run(tasks)] == [0, 0, 1]


def test_one_setting_stops_examples_being_kept_or_shown(run, endpoint, exported):
    run(charges(1))
    before = [row["id"] for row in exported()]
    run(charges(1, start=2), examples=False)
    assert "Charge 1 " not in endpoint.requests[-1].text
    assert [row["id"] for row in exported()] == before


def test_a_lesson_from_what_changed_is_verified_and_costs_one_call(client, name):
    def script(request):
        if request.model == "reflector":
            return f"Lesson: {LESSON}" if "pay(100)" in request.text else "Be more careful."
        return "pay(100)" if "pay(1)" in request.text else "pay(1)"

    task = {"prompt": "Charge 1 dollar.", "expected": "pay(100)"}
    for contrast, calls, lessons in ((False, 3, []), (True, 4, [(LESSON, "verified")])):
        with ScriptedEndpoint(script) as endpoint:
            options = calling(endpoint, memory="retrieved", namespace=name, contrast=contrast)
            assert client.submit([task], **options).wait().usage.calls == calls
        assert [(one.text, one.state) for one in client.memory(name).lessons()] == lessons


def test_a_frozen_batch_recalls_from_behind_a_preamble_that_is_new(run, client, name):
    for row in LESSONS:
        client.memory(name).add(**row)
    tasks = [task | {"prompt": PREAMBLE + task["prompt"] + "\n" + PREAMBLE} for task in charges(2)]
    shown = [result.trials[0].lessons for result in run(tasks, freeze_memory=True)]
    assert shown == [[lesson_id(LESSON)]] * 2


@pytest.fixture
def spoilt(client, name):
    """Runs a batch whose trials fail if, and only if, they are shown LESSON."""

    def script(request):
        return "None" if request.model == "reflector" or LESSON in request.text else "right"

    def spoilt(count):
        tasks = [task | {"expected": "right"} for task in charges(count)]
        options = {"namespace": name, "concurrency": 4, "max_trials": 1, "examples": False}
        with ScriptedEndpoint(script) as endpoint:
            options = calling(endpoint, memory="retrieved", seed=0, **options)
            return client.submit(tasks, **options).wait()

    return spoilt


def test_a_harmful_lesson_is_retired_and_the_summary_says_what_it_cost(client, name, spoilt):
    lesson = client.memory(name).add(**LESSONS[0])
    status = spoilt(60)
    assert client.memory(name).get(lesson.id).state == "retired"
    assert status.failed < 40
    assert status.recall.shown - status.recall.passed == status.failed
    assert status.recall.withheld_passed == status.recall.withheld
    assert "first trials passed with" in reflexq("status", status.id).stdout


def test_a_pinned_lesson_is_never_withheld_and_is_left_out_of_the_measure(client, name, spoilt):
    client.memory(name).pin(client.memory(name).add(**LESSONS[0]).id)
    status = spoilt(12)
    assert (status.failed, status.recall.matched, status.recall.withheld) == (12, 0, 0)


def test_scouts_spare_a_sorted_file_most_of_its_first_mistakes(client, name):
    kinds = {row["text"]: row["task"] for row in LESSONS}

    def script(request):
        asked = request.messages[-1]["content"]
        [rule] = [rule for rule, task in kinds.items() if task in asked]
        return f"Lesson: {rule}" if request.model == "reflector" else str(rule in asked)

    tasks = [{"prompt": task, "expected": "True"} for task in kinds.values() for _ in range(20)]
    missed = {}
    for scouts in (True, False):
        options = {"namespace": f"{name}-{scouts}", "scouts": scouts, "withhold": False}
        with ScriptedEndpoint(script, latency=0.2) as endpoint:
            options = calling(endpoint, memory="retrieved", concurrency=6, **options)
            status = client.submit(tasks, **options).wait()
        assert status.passed == 60
        missed[scouts] = 60 - status.passed_by_trial[0]
    assert missed[True] < missed[False]


def test_a_trial_waits_for_a_lost_chroma_to_be_restarted_and_refilled(run, fresh_home):
    with Client() as client:
        run(charges(1), client)
        hold = Hold(load_settings())
        chroma = hold.describe()["pids"]["chroma"]
        hold.release()
        os.kill(chroma, signal.SIGSTOP)
        shutil.rmtree(fresh_home / "chroma")
        os.kill(chroma, signal.SIGKILL)
        [result] = run(charges(1, start=2), client)
    assert (result.passed, [one.lessons for one in result.trials]) == (True, [[lesson_id(LESSON)]])
