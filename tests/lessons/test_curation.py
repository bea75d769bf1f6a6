"""What a person decided, and what a task has since shown, holds whatever else is stored."""

from reflexq.memory.lesson import Lesson, Source
from tests.lessons.support import CHARGE, PREAMBLE, add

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
    store.study(passage + question for passage in (ann, cy) for question in questions)
    memory.learn(ann + questions[0], "At six.", passed=True)
    assert memory.recall(ann + questions[1]).examples
    assert memory.recall(cy + questions[1]).examples == []
