"""What a person decided, and what a task has since shown, holds whatever else is stored."""

import pytest

from reflexq.memory.lesson import Lesson, Source
from tests.memory.support import CHARGE, PREAMBLE, RIVER, add

FAILURE = "ValueError: the amount field takes whole cents"


def test_a_pinned_lesson_comes_first_on_a_retry_and_behind_any_crowd(memory, store):
    memory.pin(add(store, "Name the currency.", "Bill the client's credit card."))
    for unit in ("cents", "pence", "fen", "sen"):
        for number in range(13):
            add(store, f"Count in {unit}.", f"{CHARGE} No. {number}", failure=FAILURE)
    assert memory.recall(CHARGE).lessons[0] == "Name the currency."
    assert memory.recall(CHARGE, FAILURE).lessons[0] == "Name the currency."


def test_a_retired_lesson_stays_retired_after_it_is_forgotten(memory, store):
    memory.retire(retired := add(store, "Count in dollars."))
    add(store, "Count in cents.")
    memory.capacity = 1
    assert not store.get([retired])
    memory.capacity = 10
    assert memory.get(add(store, "Count in dollars.")).state == "retired"


def test_a_principle_goes_with_the_lessons_that_it_sums_up(memory, store):
    parent = add(store, "Count in cents.")
    store.add(
        Lesson(id="p", kind="principle", text="Use small units.", parents=[parent]),
        Source(task=CHARGE),
    )
    assert "Use small units." in memory.recall(CHARGE).lessons
    memory.retire(parent)
    assert memory.recall(CHARGE).lessons == []
    memory.delete(parent)
    assert list(memory.lessons()) == []


def test_a_tasks_latest_pass_is_its_example(memory):
    for answer in ("amount=20", "amount=2000"):
        memory.learn("Charge 20 dollars.", answer, passed=True)
    assert [one.answer for one in memory.recall("Charge 30 dollars.").examples] == ["amount=2000"]


def test_a_task_is_not_shown_its_own_answer_for_being_dressed_otherwise(memory):
    memory.learn("What is the capital of Australia?", "Canberra", passed=True)
    for task in ("what is the capital of Australia", "Question: What is the capital of Australia?"):
        assert memory.recall(task).examples == []
    assert memory.recall("What is the capital of Austria?").examples


def test_an_example_is_not_shown_without_the_passage_that_it_was_about(memory, store):
    ann, cy = (PREAMBLE.replace("queue", f"{name}'s queue") for name in ("Ann", "Cy"))
    questions = ("When does the bakery open?", "When does the bakery close?", "Who bakes?")
    store.preambles.learn(passage + question for passage in (ann, cy) for question in questions)
    memory.learn(ann + questions[0], "At six.", passed=True)
    assert memory.recall(ann + questions[1]).examples
    assert memory.recall(cy + questions[1]).examples == []


@pytest.mark.parametrize(
    "edit", ["Send whole pennies, never a fraction.", "Rivers have nothing to do with it."]
)
def test_an_edit_is_shown_wherever_the_old_text_was(memory, store, edit):
    old = add(store, "Count in cents.", failure=FAILURE, fixes=1, shown=9, passed=9)
    for unit in ("pence", "fen", "sen"):
        add(store, f"Round to {unit}.", failure=FAILURE, fixes=1, shown=9, passed=8)
    faint = "Refund the customer."
    [(lesson, floor)] = [match for match in memory.search(faint) if match.lesson.id == old]
    assert lesson.why.by == "task"
    asked = [(CHARGE, None, 0.4), (RIVER, FAILURE, 0.4), (faint, None, floor / 0.9 - 0.001)]

    def shown(text):
        return [text in memory.recall(*ask, min_similarity=near).lessons for *ask, near in asked]

    assert all(shown("Count in cents."))
    memory.edit(old, edit)
    assert all(shown(edit))
    assert not any(shown("Count in cents."))


def test_a_retired_example_stays_retired_when_its_task_passes_in_other_words(memory):
    memory.learn("Charge 20 dollars.", "amount=20", passed=True)
    [example] = memory.lessons(examples=True)
    memory.retire(example.id)
    memory.learn("Charge  20 dollars.", "The amount is 20", passed=True)
    assert memory.recall("Charge 30 dollars.").examples == []
    assert (memory.get(example.id).state, memory.get(example.id).text) == ("retired", "amount=20")


HARM = {"shown": 30, "matched": 30, "withheld": 30, "withheld_passed": 30}


@pytest.mark.parametrize("how", [{}, {"state": "retired"}, HARM])
def test_retired_lessons_take_no_place_in_a_search(memory, store, how):
    crowd = [add(store, f"Pay in coin {n}.", **how) for n in range(120)]
    add(store, "Count in cents.", "Bill the client's credit card.")
    for lesson in () if how else crowd:
        memory.retire(lesson)
    assert memory.recall(CHARGE).lessons == ["Count in cents."]
    assert [match.lesson.text for match in memory.search(CHARGE, 1)] == ["Count in cents."]
    memory.pin(crowd[7])
    assert memory.recall(CHARGE).lessons == ["Pay in coin 7."]


def test_retired_examples_take_no_place_either(memory):
    for n in range(60):
        memory.learn(f"Charge {n} dollars to the card.", str(n), passed=True)
    for example in memory.lessons(examples=True):
        memory.retire(example.id)
    memory.learn("Bill the client's credit card.", "done", passed=True)
    assert [example.answer for example in memory.recall(CHARGE).examples] == ["done"]


def test_an_edit_hides_no_other_lesson(memory, store):
    texts = [f"Count in {unit}." for unit in ("cents", "pence", "fen")]
    memory.edit([add(store, text) for text in texts][-1], "Round upwards.")
    assert set(memory.recall(CHARGE).lessons) == {*texts[:2], "Round upwards."}


def test_a_retired_example_does_not_return_through_its_tasks_twin(memory):
    memory.learn("Charge 20 dollars (today).", "amount=20", passed=True)
    memory.retire(next(memory.lessons(examples=True)).id)
    memory.learn("charge 20 dollars - today", "amount=20", passed=True)
    assert memory.recall("Charge 30 dollars.").examples == []


def test_importing_an_older_backup_replaces_no_example(memory, tmp_path):
    memory.learn(CHARGE, "20", passed=True)
    memory.export_file(tmp_path / "backup.jsonl")
    memory.learn(CHARGE, "2000", passed=True)
    assert memory.import_file(tmp_path / "backup.jsonl") == 0
    assert [one.text for one in memory.lessons(examples=True)] == ["2000"]
