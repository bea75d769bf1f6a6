"""Takes back what was drawn from a verdict that was wrong, or from a batch that is deleted."""

from collections import Counter
from itertools import chain

from reflexq.memory.credit import credit, credit_to_learned, credit_to_recall
from reflexq.memory.lesson import example_id
from reflexq.memory.store import LessonStore
from reflexq.pipelines.records import Run


def without_overturned(old: Run, new: Run) -> Run:
    """The rechecked run, short of the lessons that rested on a verdict which has changed."""
    changed = [
        a.passed not in (None, b.passed) for a, b in zip(old.trials, new.trials, strict=True)
    ]
    trials = [
        # A lesson from a pass tells what changed since the failure before it.
        trial.replacing(learned=[]) if is_changed or (trial.passed and follows_change) else trial
        for trial, is_changed, follows_change in zip(
            new.trials, changed, [False, *changed], strict=False
        )
    ]
    return new.replacing(trials=trials)


def withdraw_overturned(store: LessonStore, task: str, old: Run, new: Run) -> None:
    """Safe to repeat."""
    for lesson in _learned(old) - _learned(new):
        store.withdraw(lesson, task)
    wrong = _passing(old) - _passing(new)
    if any(example.text in wrong for example in store.get([example_id(task)]).values()):
        store.delete(example_id(task))


def withdraw_batch(store: LessonStore, batch: str) -> None:
    """A lesson that another batch drew as well stays, with that batch's tasks alone."""
    for lesson in chain(store.all("lessons"), store.all("examples")):
        for source in store.sources(lesson.id):
            if source.batch == batch:
                store.withdraw(lesson.id, source.task)


def evidence_in(run: Run) -> Counter[tuple[str | None, str]]:
    """All the counts that the run's trials raise: of lessons and, under None, of recall itself."""
    counts = Counter[tuple[str | None, str]]()
    for number, trial in enumerate(run.trials, 1):
        if trial.passed is not None:
            so_far = run.replacing(trials=run.trials[:number])
            counts.update([*credit(so_far), *credit_to_learned(so_far, trial.learned)])
            counts.update((None, count) for count in credit_to_recall(so_far))
    return counts


def _learned(run: Run) -> set[str]:
    return {lesson for trial in run.trials for lesson in trial.learned}


def _passing(run: Run) -> set[str]:
    return {trial.answer for trial in run.trials if trial.passed}
