"""A person's changes to the examples act at once, last, and can be taken back."""

import heapq

import pytest

from reflexq import InputError, Memory, Task, Trial
from reflexq.memory.confidence import Assessor
from reflexq.memory.evidence.withdrawal import withdraw_overturned
from reflexq.memory.learning import share_correction, share_reference
from reflexq.memory.lesson import Lesson, Source, example_id
from reflexq.memory.store.showings import MOST_SHOWINGS
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run
from tests.batches.test_deletion import holders, run, secret  # noqa: F401
from tests.support import write_rows

KNOWN = {
    "billing": ["I was charged twice", "Why was I charged twice?", "My card was charged twice"],
    "delivery": ["My parcel is late", "Why is my parcel late?", "My parcel is very late"],
    "login": ["I forgot my password", "I forgot my new password", "Help, I forgot the password"],
}
ROWS = [{"prompt": text, "expected": label} for label in KNOWN for text in KNOWN[label]]
ROWS += [row | {"prompt": f"Hello. {row['prompt']} again"} for row in ROWS]
LATE = "My parcel is late"
WRONG = {"prompt": "The parcel is late", "expected": "login"}


def answers(memory):
    return {one.question: one.text for one in memory.examples()}


def reference(prompt, answer):
    return Task(id="t", prompt=prompt, check={"type": "match", "answer": answer})


def suspects(memory):
    return [one.example.question for one in memory.disagreements()]


@pytest.mark.parametrize("change", ["edit", "retire", "delete"])
def test_a_change_counts_in_the_very_next_recall_vote_and_label_set(stack, memory, store, change):
    memory.teach([*ROWS, WRONG | {"expected": "shipping"}])
    assessor, task = (
        Assessor(stack.index),
        Task(prompt="Is the parcel late", check={"type": "none"}),
    )

    def answered():
        found = memory.recall(task.prompt)
        trial = assessor.assessed(
            store, task, Options(), Trial(answer="SHIPPING"), found.neighbours, None
        )
        return (
            "shipping" in [one.answer for one in found.examples],
            trial.answer,
            trial.calibrated_on,
        )

    assert answered() == (True, "shipping", len(ROWS) + 1)
    getattr(memory, change)(example_id(WRONG["prompt"]), *["delivery"] * (change == "edit"))
    assert answered() == (False, "delivery", len(ROWS) + (change == "edit"))


@pytest.mark.parametrize("change", ["edit", "retire", "delete"])
def test_what_was_judged_by_a_wrong_reference_calibrates_nothing(memory, store, change):
    memory.teach([WRONG])
    store.track_record.add_outcome("model", True, WRONG["prompt"], ([1, 0, 0, 0], False))
    getattr(memory, change)(example_id(WRONG["prompt"]), *["delivery"] * (change == "edit"))
    assert store.track_record.outcomes("model", True) == []


def test_teaching_again_undoes_no_edit_or_retirement_and_says_so(memory, caplog):
    memory.teach(ROWS[:3])
    edited, retired, _ = memory.examples()
    memory.edit(edited.id, "refunds")
    memory.retire(retired.id)
    assert memory.teach(ROWS[:3]) == 1
    assert "2 of the 3 rows changed nothing, since a person" in caplog.text
    assert (memory.get(edited.id).text, memory.get(retired.id).state) == ("refunds", "retired")
    assert memory.edit(retired.id, "refunds").state == "candidate"


def test_an_edit_outlasts_any_number_of_batches_a_recheck_and_eviction(memory, store):
    memory.teach([{"prompt": LATE, "expected": "login"}])
    edited = memory.edit(example_id(LATE), "delivery")
    for number, answer in enumerate(["delivery"] * 12 + ["login"] * 12):
        share_reference(store, reference(LATE, answer), f"batch{number}")
    passed, failed = (Run(trials=[Trial(answer="delivery", passed=it)]) for it in (True, False))
    withdraw_overturned(store, "batch0", reference(LATE, "login"), passed, failed)
    memory.teach(ROWS[:3])
    memory.capacity = 1
    assert list(memory.examples()) == [edited]


def evict_meanwhile(memory, monkeypatch, decide, capacity=1):
    """Between the eviction's ranking and its deletions, someone decides about LATE's example."""
    rank = heapq.nsmallest

    def rank_and_be_overtaken(*arguments):
        lowest = rank(*arguments)
        monkeypatch.setattr(heapq, "nsmallest", rank)
        decide(memory, example_id(LATE))
        return lowest

    monkeypatch.setattr(heapq, "nsmallest", rank_and_be_overtaken)
    memory.capacity = capacity


@pytest.mark.parametrize("save", [Memory.pin, lambda memory, id: memory.edit(id, "delivery")])
def test_a_pin_or_an_edit_made_during_an_eviction_outlasts_it(memory, monkeypatch, save):
    memory.teach([{"prompt": LATE, "expected": "login"}, *ROWS[:3]])
    evict_meanwhile(memory, monkeypatch, save)
    assert [one.id for one in memory.examples()] == [example_id(LATE)]


def test_what_is_restored_during_an_eviction_is_not_evicted_as_retired(memory, monkeypatch):
    memory.teach([*ROWS[:3], {"prompt": LATE, "expected": "login"}])
    memory.retire(example_id(LATE))
    evict_meanwhile(memory, monkeypatch, Memory.restore)
    assert [(one.id, one.state) for one in memory.examples()] == [(example_id(LATE), "candidate")]


def test_what_is_retired_during_an_eviction_stays_retired_if_it_is_learnt_again(
    memory, store, monkeypatch
):
    lesson = Lesson(id=example_id(LATE), text="Apologise for a late parcel.")
    store.add(lesson, Source(task=LATE))
    store.add(Lesson(id="newer", text="Give the order's number."), Source(task=LATE))
    evict_meanwhile(memory, monkeypatch, Memory.retire)
    assert not store.get([lesson.id])
    memory.capacity = 2
    store.add(lesson, Source(task=LATE))
    assert memory.get(lesson.id).state == "retired"


def test_an_eviction_stops_at_its_size_if_another_has_made_room_meanwhile(memory, monkeypatch):
    memory.teach(ROWS[:9])
    newest = [example_id(row["prompt"]) for row in ROWS[5:9]]
    evict_meanwhile(memory, monkeypatch, lambda *_: list(map(memory.delete, newest)), capacity=4)
    assert len(list(memory.examples())) == 4


@pytest.mark.parametrize("when", ["during", "after"])
def test_a_correction_is_shown_though_the_harmful_answer_before_it_is_evicted(
    memory, store, monkeypatch, when
):
    def correct(*_):
        share_correction(store, Task(prompt=LATE), "delivery", "a-batch")

    memory.teach([*ROWS[:3], {"prompt": LATE, "expected": "login"}])
    counts = ("shown", "matched", "withheld", "withheld_passed")
    store.add_evidence([(example_id(LATE), count) for count in counts] * 20)
    assert memory.get(example_id(LATE)).state == "retired"
    if when == "during":
        evict_meanwhile(memory, monkeypatch, correct, capacity=3)
    else:
        memory.capacity = 3
        assert not store.get([example_id(LATE)])
        memory.capacity = 4
        correct()
    corrected = memory.get(example_id(LATE))
    assert (corrected.text, corrected.state) == ("delivery", "candidate")


def test_an_edit_keeps_the_instructions_and_an_export_keeps_the_edit(stack, memory, name, tmp_path):
    memory.teach([{"prompt": LATE, "system": s, "expected": s[5:]} for s in ("Give a", "Give b")])
    first, second = memory.examples()
    memory.pin(second.id)
    memory.edit(second.id, "c")
    moved = memory.edit(first.id, "a", task="The parcel is late")
    assert [one.instructions for one in memory.sources(moved.id)] == ["Give a"]
    memory.export_file(tmp_path / "backup.jsonl")
    (copy := Memory(stack, f"{name}-copy")).import_file(tmp_path / "backup.jsonl")
    copy.restore(second.id)
    assert copy.teach([{"prompt": LATE, "system": "Give b", "expected": "b"}]) == 0
    states = [(one.text, one.state) for one in copy.examples()]
    assert states == [("a", "retired"), ("c", "candidate"), ("a", "candidate")]


def test_an_example_of_the_first_release_can_be_edited(memory, store):
    old = Lesson(id=example_id(LATE), kind="example", text="login", question=LATE)
    store.add(old, Source(task=LATE, system="0123456789abcdef", batch="old", task_id="1"))
    assert memory.edit(old.id, "delivery").text == "delivery"
    assert {one.system for one in memory.sources(old.id)} == {"0123456789abcdef"}


def test_a_teaching_is_undone_whole_and_what_it_replaced_returns(memory, tmp_path, caplog):
    memory.learn("Do you sell hats?", "no", passed=True)
    memory.teach([*ROWS[:3], {"prompt": "Do you sell hats?", "expected": "yes"}])
    before = answers(memory)
    wrong = [{"prompt": text, "expected": "no"} for text in [*before, LATE, "Hi"]]
    memory.teach(write_rows(tmp_path / "wrong.jsonl", wrong))
    assert "4 of the 6 rows replaced another answer" in caplog.text
    memory.edit(example_id(LATE), "delivery")
    undone = memory.unteach()
    assert (undone.file, answers(memory)) == ("wrong.jsonl", before | {LATE: "delivery"})
    with pytest.raises(InputError, match="no teaching"):
        memory.unteach(undone.id)
    assert [one.rows for one in memory.teachings()] == [4]


def test_an_interrupted_teaching_can_be_undone(memory):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        memory.teach(ROWS, progress=interrupt)
    memory.unteach()
    assert answers(memory) == {}


@pytest.mark.parametrize("how", ["delete", "unteach"])
def test_no_answer_that_an_example_ever_had_outlives_it(memory, run, secret, holders, how):  # noqa: F811
    memory.teach([{"prompt": f"Charge 1 dollar to {secret}.", "expected": f"{secret}0"}])
    [example] = memory.examples()
    for edit in range(1, 4 if how == "delete" else 2):
        batch = run([{"prompt": "Charge 2 dollars.", "expected": "ok"}], "ok", freeze_memory=True)
        assert batch.results()[0].trials[0].examples == [example.id]
        if how == "delete":
            memory.edit(example.id, f"{secret}{edit}")
    memory.delete(example.id) if how == "delete" else memory.unteach()
    assert holders(secret) == []


def test_an_edit_keeps_no_task_of_a_deleted_batch(memory, run, secret, holders):  # noqa: F811
    own = memory.add_example(LATE, "delivery")
    batch = run([{"prompt": text, "expected": "ok"} for text in (LATE, f"Pay {secret}.")], "ok")
    memory.edit(example_id(f"Pay {secret}."), "paid")
    batch.delete(lessons=True)
    assert ([one.id for one in memory.examples()], holders(secret)) == ([own.id], [])


def test_an_example_knows_the_latest_answers_that_it_was_shown_to(memory, store, run):  # noqa: F811
    example = memory.add_example(LATE, "delivery")
    tasks = [{"id": id, "prompt": f"Where is parcel {id}?"} for id in "ab"]
    batches = [run([task], "delivery", check={"type": "none"}) for task in tasks]
    shown = [(one.batch, one.task_id, one.trial.answer) for one in memory.shown_to(example.id)]
    assert shown == [(batches[1].id, "b", "delivery"), (batches[0].id, "a", "delivery")]
    batches[1].delete()
    assert [one.task_id for one in memory.shown_to(example.id)] == ["a"]
    for row in range(1, 100):
        store.showings.add([example.id], batches[0].id, row)
    assert len(store.showings.newest_first(example.id, [batches[0].id])) == MOST_SHOWINGS
    assert memory.shown_to(example.id) == []


def test_a_wrong_label_is_pointed_out_until_it_is_settled(memory):
    memory.teach(ROWS)
    assert suspects(memory) == []
    wrong = memory.add_example(WRONG["prompt"], "login")
    [found] = memory.disagreements()
    assert (found.example.id, found.rival.text) == (wrong.id, "delivery")
    for settle, unsettle in (
        (memory.retire, memory.restore),
        (lambda id: memory.edit(id, "delivery"), lambda id: memory.edit(id, "billing")),
        (memory.dismiss, lambda id: memory.edit(id, "login")),
    ):
        settle(wrong.id)
        assert suspects(memory) == []
        unsettle(wrong.id)
        assert suspects(memory) == [wrong.question]


def test_examples_under_other_instructions_do_not_disagree(memory):
    memory.teach([row | {"system": "Name the team."} for row in ROWS])
    memory.add_example(WRONG["prompt"], "angry", system="Name the mood.")
    memory.add_example(LATE, "angry", system="Name the mood.")
    assert suspects(memory) == []


def test_open_answers_disagree_only_over_the_same_question(memory):
    for state in ("texas", "ohio", "utah", "iowa", "maine"):
        for most, word in (("MAX", "largest"), ("MIN", "smallest")):
            query = f"SELECT {most}(area) FROM city WHERE state = '{state}'"
            memory.add_example(f"What is the {word} city in {state}?", query)
    memory.learn("What is largest city in ohio", "SELECT 1 -- in other words", passed=True)
    assert suspects(memory) == []
    memory.add_example("what is the largest city in Texas", "SELECT 2")
    [found] = memory.disagreements()
    assert "SELECT 2" in (found.example.text, found.rival.text)


def test_short_answers_that_no_reference_gave_can_disagree(memory):
    memory.learn(LATE, "delivery", passed=True)
    memory.learn("The parcel is late!", "login", passed=True)
    assert len(suspects(memory)) == 1


@pytest.mark.parametrize(
    ("one", "answer", "other", "other_answer", "disagree"),
    [
        (LATE, "delivery", "My parcel is very late", "login", True),
        ("How do I reset my password?", "login", "How can I reset my password", "billing", True),
        ("My card has not arrived", "card", "My card still hasn't arrived", "refund", True),
        ("I was charged twice", "billing", "Hello, I was charged twice, thanks", "login", True),
        ("I like this phone a lot", "positive", "I don't like this phone a lot", "negative", False),
        ("Is 17 a prime number?", "yes", "Is 18 a prime number?", "no", False),
        ("What is 12 plus 13 exactly?", "25", "What is 12 times 13 exactly?", "156", False),
        ("Name Peru's capital", "Lima", "Name Chile's capital", "Santiago", False),
        (f"{LATE}, says Ann", '["Ann"]', f"{LATE}, says Anna", '["Anna"]', False),
    ],
)
def test_two_examples_disagree_unless_their_tasks_explain_it(
    memory, one, answer, other, other_answer, disagree
):
    memory.add_example(one, answer)
    memory.learn(other, other_answer, passed=True)
    assert suspects(memory) == [other] * disagree


def test_wrong_labels_do_not_hide_behind_each_other(memory):
    memory.teach([*ROWS, WRONG, WRONG | {"prompt": "The parcel is late!"}])
    assert {one.example.text for one in memory.disagreements()} == {"login"}
