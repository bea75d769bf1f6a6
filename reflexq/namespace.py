"""The handle on one namespace's memory."""

import os
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from reflexq.backend import Backend
from reflexq.batch_options import for_new_batch, given_options
from reflexq.jsonl import write_lines
from reflexq.lesson_files import add_rows, as_row, checked_row, read_rows
from reflexq.memory.credit import credit
from reflexq.memory.effect import Experiment
from reflexq.memory.index import VIEWS
from reflexq.memory.learning import share_example, share_lessons
from reflexq.memory.lesson import Lesson, Source
from reflexq.memory.recall import Match, matches, recall_relevant
from reflexq.memory.store import LessonStore
from reflexq.memory.withholding import Recall, withhold
from reflexq.pipelines import roles
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.names import check_name
from reflexq.pipelines.records import Run, Trial
from reflexq.pipelines.task import Task
from reflexq.pipelines.validation import validate


class Memory:
    """Get one from `Client.memory`. Searching loads the embedder into this process."""

    def __init__(self, backend: Backend, namespace: str) -> None:
        try:
            self.namespace = check_name(namespace)
        except ValueError as error:
            raise InputError(f"The namespace: {error}") from None
        self._backend = backend

    def __repr__(self) -> str:
        return f"Memory({self.namespace!r})"

    def lessons(self, *, examples: bool = False) -> Iterator[Lesson]:
        """Every lesson and principle, oldest first; and then, if asked, every example."""
        yield from self._store.all("lessons")
        if examples:
            yield from self._store.all("examples")

    def get(self, lesson_id: str) -> Lesson:
        if lesson := self._store.get([lesson_id]).get(lesson_id):
            return lesson
        raise InputError(f'The namespace "{self.namespace}" has no lesson "{lesson_id}".')

    def sources(self, lesson_id: str) -> list[Source]:
        """Every task that the lesson came from."""
        return self._store.sources(self.get(lesson_id).id)

    def search(self, text: str, limit: int = 10, *, examples: bool = False) -> list[Match]:
        """The lessons whose tasks or failures are most like the text, each with its similarity."""
        store, index = self._store, self._backend.index
        gist, best = store.gist_of(_checked(text).prompt), dict[str, Match]()
        views = [view for view in VIEWS if examples or view != "examples"]
        found = [m for view in views for m in matches(store, index, view, gist, -1, 16 * limit)]
        for match in sorted(found, key=lambda match: -match.similarity):
            best.setdefault(match.lesson.id, match)
        return list(best.values())[:limit]

    def add(self, text: str, task: str) -> Lesson:
        """Add a lesson, with the text of a task that it applies to."""
        [(lesson_id, _)] = add_rows(self._store, [checked_row({"text": text, "task": task})])
        return self.get(lesson_id)

    def pin(self, lesson_id: str) -> None:
        """Show it wherever it is relevant. It is never withheld, retired or forgotten."""
        self._store.set_state(self.get(lesson_id).id, "pinned")

    def retire(self, lesson_id: str) -> None:
        """Stop showing it. It is kept, so that it is not learnt again."""
        self._store.set_state(self.get(lesson_id).id, "retired")

    def delete(self, lesson_id: str) -> None:
        """Remove it from the ledger now, and from Chroma when that is next brought up to date."""
        self._store.delete(self.get(lesson_id).id)

    @property
    def capacity(self) -> int:
        """The most lessons and examples that are kept. The least useful are forgotten first."""
        return self._store.capacity

    @capacity.setter
    def capacity(self, capacity: int) -> None:
        if type(capacity) is not int or capacity < 1:
            raise InputError(f"The capacity must be a whole number from 1 up, not {capacity!r}.")
        self._store.set_capacity(capacity)

    def export_file(self, path: str | os.PathLike[str], *, examples: bool = False) -> int:
        """Returns how many rows were written."""
        rows = (as_row(self._store, lesson) for lesson in self.lessons(examples=examples))
        return write_lines(Path(path), rows)

    def import_file(self, path: str | os.PathLike[str]) -> int:
        """Returns how many rows held something new. A file with a bad row imports nothing."""
        rows = read_rows(Path(path))
        return sum(is_new for _, is_new in add_rows(self._store, rows))

    def reindex(self) -> None:
        """Build the index again from the ledger, with the embedder that is now set."""
        self._backend.index.rebuild(self._store)

    def consolidate(self, **options: Any) -> list[Lesson]:
        """Have a model sum up each group of related lessons. Returns the new principles."""
        from reflexq.memory.consolidation import consolidate

        settled = for_new_batch(
            given_options(options, self._backend.settings), self._backend.settings
        )

        def sum_up(lessons: list[str]) -> str | None:
            return roles.sum_up(lessons, settled, self._backend.ask_reflector(settled))

        return list(consolidate(self._store, self._backend.index.embedder, sum_up))

    def recall(self, task: str, failure: str | None = None, **options: Any) -> Recall:
        """What a trial of this task should be shown, after this failure if it is a retry.

        With `withhold=True` some is held back at random, so that `learn` can measure its effect.
        """
        settled = given_options({"withhold": False, **options}, self._backend.settings)
        run = Run(trials=[Trial(answer="", passed=False, feedback=failure)] if failure else [])
        found = recall_relevant(
            self._store, self._backend.index, _checked(task).prompt, run, settled
        )
        return (
            withhold(found, Experiment(), Random())
            if settled.withhold
            else Recall(shown=tuple(found))
        )

    def learn(
        self,
        task: str,
        answer: str,
        *,
        passed: bool,
        feedback: str = "",
        recalled: Recall | None = None,
        **options: Any,
    ) -> list[Lesson]:
        """Report a trial of your own, and credit what was `recalled` for it.

        A pass is kept as an example, at no model call. A failure is put to the reflector, and the
        lessons that it gives are stored and returned.
        """
        store, settings = self._store, self._backend.settings
        given, source = given_options(options, settings), Source(task=_checked(task).prompt)
        trial = Trial(answer=answer, passed=passed, feedback=feedback)
        run = Run(trials=[(recalled or Recall()).noted_on(trial)])
        learned: list[str] = []
        if passed:
            share_example(store, run, source, given)
        else:
            settled = for_new_batch(given, settings)
            ask = self._backend.ask_reflector(settled)
            texts = roles.reflect(Task(prompt=task), run, settled, ask).lessons
            learned = share_lessons(store, texts, run, source)
        store.raise_counts(credit(run))
        return list(store.get(learned).values())

    @property
    def _store(self) -> LessonStore:
        return LessonStore(self._backend.redis, self.namespace)


def _checked(task: str) -> Task:
    return validate(Task, {"prompt": task})
