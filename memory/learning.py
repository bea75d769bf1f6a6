"""Puts what a run's latest trial taught into the shared memory. Safe to repeat."""

from collections.abc import Iterable

from reflexq.memory.lesson import Lesson, Source, example_id, lesson_id
from reflexq.memory.store import LessonStore
from reflexq.memory.wording import generalised, is_worth_sharing
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run
from reflexq.pipelines.text import estimated_tokens


def share_lessons(store: LessonStore, texts: Iterable[str], run: Run, source: Source) -> list[str]:
    """Returns the ids of those that were worth it."""
    failure = next(trial.feedback for trial in reversed(run.trials) if not trial.passed)
    lessons = [
        Lesson(id=lesson_id(text), text=text)
        for text in (generalised(text, source.task) for text in texts)
        if is_worth_sharing(text, run.trials[-1].answer, source.task)
    ]
    for lesson in lessons:
        store.add(lesson, source.replacing(failure=failure))
    return list(dict.fromkeys(lesson.id for lesson in lessons))


def share_example(store: LessonStore, run: Run, source: Source, options: Options) -> None:
    """Keeps a solved task, if it is short enough ever to be shown."""
    trial = run.trials[-1]
    if trial.passed and not trial.weak and options.examples and trial.answer.strip():
        question = store.gist_of(source.task)
        if estimated_tokens(question + trial.answer) <= options.max_recall_tokens:
            example = Lesson(
                id=example_id(source.task), kind="example", text=trial.answer, question=question
            )
            store.add(example, source.replacing(gist=question))
