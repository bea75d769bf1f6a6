"""References as examples, closed sets of labels, confidence, and rows that nothing checks."""

import csv
import json
from collections import Counter
from random import Random

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexq import Client, InputError, Task
from reflexq.memory.calibration import Calibration, certainty_of, signals_of
from reflexq.memory.labels import implied_label, is_closed, stated_label
from reflexq.memory.lesson import example_id
from reflexq.stack.hold import Hold
from reflexq.testing import Failure, Scored, ScriptedEndpoint
from reflexq.workers.settings.environment import load_settings
from tests.support import calling, charges, reflexq, write_rows

PHRASINGS = {
    "card_lost": ["I lost my bank card {}", "My card was stolen {}", "I cannot find my card {}"],
    "refund": ["I want my money back for {}", "Please refund {}", "When is my refund for {} due"],
    "password": ["I forgot my password {}", "Reset my login {}", "My passcode fails {}"],
}
DETAILS = {
    "card_lost": ["on the bus", "at the beach", "last night", "abroad", "in a shop", "at work"],
    "refund": ["the shoes", "my order", "a lamp", "the tickets", "that hotel", "the course"],
    "password": ["in the app", "on the website", "again", "this morning", "online", "on my phone"],
}
LABELS = list(PHRASINGS)
NONE = {"type": "none"}
MIXED = "I lost my login card and want money back"


def tickets(details):
    return [
        {"prompt": phrasing.format(detail), "expected": label}
        for label, phrasings in PHRASINGS.items()
        for phrasing in phrasings
        for detail in DETAILS[label][details]
    ]


TAUGHT, NEW = tickets(slice(5)), tickets(slice(5, 6))


def unlabelled(rows):
    return [{"prompt": row["prompt"]} for row in rows]


def copier(request):
    """Gives the answer of the example that comes last."""
    shown = [one["content"] for one in request.messages if one["role"] == "assistant"]
    return shown[-1] if shown else "No idea."


@pytest.fixture(scope="module")
def taught(stack):
    with Client() as client:
        name = f"labels-{Random().getrandbits(32):x}"
        assert client.memory(name).teach(TAUGHT) == len(TAUGHT)
    return name


@pytest.fixture
def run(client):
    def run(tasks, namespace, script=copier, **options):
        with ScriptedEndpoint(script) as endpoint:
            options = calling(endpoint, memory="retrieved", namespace=namespace, **options)
            batch = client.submit(tasks, **options)
            batch.wait()
        return batch, endpoint.requests

    return run


def examples_in(client, namespace):
    lessons = client.memory(namespace).lessons(examples=True)
    return {one.question: one.text for one in lessons if one.kind == "example"}


def test_taught_rows_answer_unlabelled_ones_once_each_and_nothing_is_learnt(client, run, taught):
    batch, requests = run(unlabelled(NEW), taught, check=NONE)
    results, status = batch.results(), batch.status()
    assert [(one.status, one.answer) for one in results] == [
        ("answered", row["expected"]) for row in NEW
    ]
    assert len(list(batch.as_completed())) == len(requests) == status.answered == len(NEW)
    assert (status.passed, status.failed, status.pending, status.state) == (0, 0, 0, "finished")
    assert all(one.confidence > 0.8 and one.model == "actor" for one in results)
    assert all(len(one.trials[0].examples) > 3 for one in results)
    assert status.accuracy.low < status.accuracy.rate <= status.accuracy.high
    assert len(examples_in(client, taught)) == len(TAUGHT)


def test_confidence_falls_with_disagreement_and_with_the_models_own_doubt(run, taught):
    def confidence(prompt, reply):
        batch, _ = run([{"prompt": prompt}], taught, lambda _: reply, check=NONE)
        return batch.results()[0].confidence

    clear = NEW[0]["prompt"]
    assert confidence(clear, "refund") < 0.2
    assert confidence(MIXED, "card_lost") < confidence(clear, "card_lost")
    unsure, sure = (confidence(MIXED, Scored("card_lost", logprob)) for logprob in (-3, -0.01))
    assert unsure < sure


def test_an_endpoint_that_refuses_log_probabilities_is_asked_without(run, taught):
    def script(request):
        refusal = Failure(403, "You are not allowed to request logprobs from this model")
        return refusal if "logprobs" in request.body else copier(request)

    batch, _ = run(unlabelled(NEW[:1]), taught, script, check=NONE)
    assert batch.results()[0].confidence > 0.8


@pytest.mark.parametrize("reply", ["The label is **Card lost**.", "lost_my_card", "Hmm."])
def test_an_answer_is_one_of_the_labels_and_the_models_words_are_kept(run, taught, reply):
    [result] = run(unlabelled(NEW[:1]), taught, reply, check=NONE)[0].results()
    assert (result.answer, result.value, result.trials[0].said) == ("card_lost", "card_lost", reply)


@pytest.mark.parametrize("job", [{"system": "Write a reply."}, {}], ids=["system", "template"])
def test_another_job_on_the_same_texts_keeps_its_answers(run, taught, job):
    letter = "Dear customer, we are sorry to hear of that, and a refund is on its way to you today."
    task = {"prompt": f"Reply to: {NEW[0]['prompt']}", **job}
    [result] = run([task], taught, letter, check=NONE)[0].results()
    assert (result.answer, result.confidence, result.doubtful) == (letter, None, True)


def test_the_same_texts_keep_their_labels_for_each_job_through_an_export(client, name, tmp_path):
    for system, label in (("Topic?", "old"), ("Mood?", "calm"), ("Topic?", "card")):
        client.memory(name).teach([NEW[0] | {"system": system, "expected": label}])
    client.memory(name).export_file(tmp_path / "memory.jsonl")
    client.memory(f"{name}-copy").import_file(tmp_path / "memory.jsonl")
    for memory in (client.memory(name), client.memory(f"{name}-copy")):
        assert [one.text for one in memory.lessons(examples=True)] == ["card", "calm"]


def test_teaching_again_replaces_the_labels(client, run, name):
    for prefix in ("", "new_"):
        client.memory(name).teach(row | {"expected": prefix + row["expected"]} for row in TAUGHT)
        [result] = run(unlabelled(NEW[:1]), name, "refund", check=NONE)[0].results()
    assert result.answer == "new_card_lost"


def test_no_row_is_answered_without_chroma_and_a_long_outage_pauses_its_batch(fresh_home, name):
    with Client() as client, ScriptedEndpoint(copier) as endpoint:
        client.memory(name).teach(NEW)
        hold = Hold(load_settings())
        chroma = psutil.Process(hold.describe()["pids"]["chroma"])
        hold.release()
        options = {"memory": "retrieved", "namespace": name, "check": NONE, "outage_timeout": 0}
        batch = client.submit(unlabelled(TAUGHT[:1]), **calling(endpoint, **options))
        chroma.suspend()
        try:
            with_retries = client.submit(charges(1), **calling(endpoint, **options))
            for status in (batch.wait(), with_retries.wait()):
                assert (status.cause, endpoint.requests) == ("service", [])
                assert "Chroma" in status.reason
        finally:
            chroma.resume()
        batch.resume(outage_timeout=60)
        assert batch.wait().answered == 1
        assert batch.results()[0].answer == "card_lost"


def test_a_right_label_that_no_example_has_still_passes(run, taught):
    task = NEW[0] | {"expected": "fraud"}
    [result] = run([task], taught, "fraud", freeze_memory=True)[0].results()
    assert (result.status, result.answer) == ("passed", "fraud")


def test_a_task_unlike_any_example_keeps_its_answer_and_has_no_confidence(run, taught, name):
    for namespace in (taught, name):
        batch, _ = run([{"prompt": "Name the longest river."}], namespace, "The Nile", check=NONE)
        assert [(one.answer, one.confidence) for one in batch.results()] == [("The Nile", None)]
        assert batch.status().accuracy is None


def test_no_task_is_shown_or_given_its_own_reference_or_its_twins(client, run, name):
    secret = {"prompt": "I lost my bank card in the desert", "expected": "mirage"}
    client.memory(name).teach([*TAUGHT, secret])
    twins = [{"prompt": secret["prompt"]}, {"prompt": "i LOST my bank card, in the desert!"}]
    batch, requests = run(twins, name, "Hmm.", check=NONE)
    assert not any("mirage" in request.text for request in requests)
    assert [one.answer for one in batch.results()] == ["card_lost"] * 2


def test_a_labelled_batch_learns_from_its_failures_at_one_call_a_row(client, run, name):
    batch, requests = run(TAUGHT, name, concurrency=2, withhold=False)
    status = batch.status()
    assert len(requests) == len(TAUGHT)
    assert status.passed > 35
    assert status.wrong_labels == status.failed > 0
    assert examples_in(client, name) == {row["prompt"]: row["expected"] for row in TAUGHT}


def test_labels_that_the_system_message_lists_are_closed_though_each_is_seen_once(run, name):
    labels = [f"team_{letter}" for letter in "abcdefghi"]
    system = f"Reply with one of: {', '.join(labels)}"
    rows = [row | {"system": system, "expected": one} for row, one in zip(NEW, labels, strict=True)]
    batch, requests = run(rows, name, "team_a")
    assert (len(requests), batch.status().wrong_labels) == (9, 8)


@pytest.mark.parametrize("asked", [{"max_trials": 2}, {"strategy": "reflexion"}])
def test_labels_are_retried_for_a_user_who_asks(run, name, asked):
    batch, _ = run(NEW, name, "wrong", examples=False, **asked)
    assert all(len(result.trials) > 1 for result in batch.results())


def test_a_hidden_check_and_a_fragment_teach_nothing(client, run, name):
    hidden = {"prompt": "One?", "check": NONE, "hidden_check": {"type": "match", "answer": "a"}}
    part = {"prompt": "Two?", "check": {"type": "match", "answer": "b", "mode": "contains"}}
    batch, _ = run([hidden, part], name, "a", max_trials=1)
    assert (batch.results()[0].hidden_passed, examples_in(client, name)) == (True, {})


def test_a_reference_outranks_a_models_answer_and_a_recheck_corrects_it(client, run, name):
    task = {"id": "a", "prompt": "Say the colour of grass.", "expected": "blue"}
    batch, _ = run([task], name, "It is: blue", max_trials=1)
    run([{"prompt": task["prompt"], "check": {"type": "regex", "pattern": "^red$"}}], name, "red")
    assert examples_in(client, name) == {task["prompt"]: "blue"}
    batch.recheck([task | {"expected": "green"}])
    batch.wait()
    assert examples_in(client, name) == {task["prompt"]: "green"}


def test_the_doubtful_go_to_a_person_whose_decision_teaches(client, run, name):
    client.memory(name).teach(TAUGHT)
    rows = [*unlabelled(NEW), {"id": "odd", "prompt": "My card fell in the sea"}]
    script = lambda request: "refund" if "the sea" in request.text else copier(request)  # noqa: E731
    batch, _ = run(rows, name, script, check=NONE, gate="doubtful")
    assert [result.id for result in batch.waiting()] == ["odd"]
    batch.edit("odd", "card_lost")
    status, result = batch.wait(), batch.result("odd")
    assert (status.answered, status.passed_at_gate, status.first_try) == (len(NEW), 1, 0)
    assert (status.accuracy.tasks, status.usage.calls) == (len(NEW), len(rows))
    assert (result.answer, result.model) == ("card_lost", None)
    assert client.memory(name).get(example_id(rows[-1]["prompt"])).text == "card_lost"


def test_a_doubtful_answer_goes_to_the_stronger_model(run, taught):
    def script(request):
        is_hard = request.messages[-1]["content"] == NEW[0]["prompt"]
        return "refund" if is_hard and request.model == "actor" else copier(request)

    batch, requests = run(unlabelled(NEW), taught, script, check=NONE, escalate_to="strong")
    assert [(one.answer, one.model) for one in batch.results()][:2] == [
        ("card_lost", "strong"),
        ("card_lost", "actor"),
    ]
    assert Counter(request.model for request in requests) == {"actor": len(NEW), "strong": 1}


def test_the_commands_teach_from_a_table_and_write_each_confidence(stack, tmp_path, name):
    labelled, out = tmp_path / "labelled.csv", tmp_path / "out.csv"
    lines = [f"{row['prompt']},{row['expected']}" for row in TAUGHT]
    labelled.write_text("\n".join(["text,category", *lines, "No label yet,"]))
    reading = ["--column", "prompt=text", "--namespace", name]
    done = reflexq("teach", labelled, *reading, "--column", "expected=category", "--json")
    assert json.loads(done.stdout) == {"taught": len(TAUGHT), "namespace": name}
    assert "1 of the 46 rows had no reference" in done.stderr
    new = write_rows(tmp_path / "new.jsonl", [{"text": row["prompt"]} for row in NEW])
    with ScriptedEndpoint(copier) as endpoint:
        command = ["run", new, *reading, "--model", "m", "--base-url", endpoint.url]
        assert "--check none" in reflexq(*command, expect=2).stderr
        summary = reflexq(*command, "--check", "none", "--out", out).stdout
    assert "9 of 9 tasks answered" in summary
    assert "an estimated" in summary
    rows = list(csv.DictReader(out.open(encoding="utf-8-sig")))
    assert all(float(row["confidence"]) > 0.8 and row["model"] == "m" for row in rows)


def test_a_file_with_a_bad_row_or_no_reference_teaches_nothing(client, name):
    for rows, words in (([*TAUGHT, {"prompt": ""}], "empty"), (unlabelled(NEW), "No row has")):
        with pytest.raises(InputError, match=f"(?s){words}.*Nothing was taught"):
            client.memory(name).teach(rows)
    assert examples_in(client, name) == {}


def test_references_are_closed_only_if_they_recur_and_are_short():
    assert is_closed(Counter(row["expected"] for row in NEW))
    assert not is_closed(Counter(right=100))
    assert not is_closed(Counter({"a": 20, **{f"name {n}": 1 for n in range(10)}}))
    assert not is_closed(Counter({"SELECT " * 20: 9, "DELETE " * 20: 9}))


@pytest.mark.parametrize(
    ("reply", "labels", "label"),
    [
        ("Top up failed", ["top_up_failed", "top_up"], "top_up_failed"),
        ("This is very positive, I think.", ["positive", "very positive"], "very positive"),
        ("It is not spam.", ["spam", "ham"], None),
        ("Either spam or ham", ["spam", "ham"], None),
        ("-1", ["1", "0"], "-1"),
        ("5 + 12 = 17", ["12", "3"], "5 + 12 = 17"),
        ("C++", ["C", "C++", "C#"], "C++"),
    ],
)
def test_a_reply_is_read_as_a_label_only_if_it_gives_just_one(reply, labels, label):
    task = Task(prompt="Which?")
    assert (stated_label(reply, labels, task) or implied_label(reply, labels, task)) == label


def test_a_label_that_the_task_lists_is_not_overruled():
    task = Task(prompt="Hello", system="Reply with spam, ham or phishing.")
    assert implied_label("phishing", ["spam", "ham"], task) == "phishing"
    assert implied_label("junk", ["spam", "ham"], task) is None


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(-1, 1), st.booleans()), min_size=1))
def test_any_outcomes_give_a_confidence_between_0_and_1(rows):
    outcomes = [(signals_of(share, near), right) for share, near, right in rows]
    fitted = Calibration.untrained(True).fitted(outcomes)
    assert all(0 <= fitted.confidence(signals) <= 1 for signals, _ in outcomes)


@given(st.floats(0, 1), st.none() | st.floats(-20, 0))
def test_a_models_choice_of_a_label_never_counts_against_it(share, logprob):
    calibration = Calibration.untrained(True)._replace(rows=200)
    chosen, voted = signals_of(share, 0.8, certainty_of(logprob)), signals_of(share, 0.8)
    assert calibration.confidence(chosen) >= calibration.confidence(voted)


def test_calibration_follows_the_outcomes_and_not_the_votes():
    unanimous = signals_of(1, 0.9)
    fitted = Calibration.untrained(True).fitted([(unanimous, n % 10 < 6) for n in range(200)])
    assert fitted.confidence(unanimous) == pytest.approx(0.6, abs=0.03)
