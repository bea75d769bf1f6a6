"""The handle on one namespace's memory."""

import os
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from pydantic import BaseModel

from reflexq.backend import Backend
from reflexq.batches.deletion import delete_lesson, finish_interrupted
from reflexq.batches.options import for_new_batch, given_options
from reflexq.batches.teaching import Progress, references_in, teach
from reflexq.files.formats.options import FileOptions, reading_of
from reflexq.files.jsonl import check_writable, write_lines
from reflexq.files.lessons import Text, add_rows, as_row, checked_row, read_rows
from reflexq.files.tasks.reader import Tasks
from reflexq.memory.editing import reword
from reflexq.memory.evidence.choices import Chooser, read_tallies
from reflexq.memory.evidence.credit import credit, credit_to_learned
from reflexq.memory.evidence.holdouts import Recall, hold_out
from reflexq.memory.index.search import Match, Search
from reflexq.memory.learning import share_example, share_lessons
from reflexq.memory.lesson import Lesson, Source
from reflexq.memory.recall import recall_regardless, recall_relevant
from reflexq.memory.store.index_log import INDEX_NAMES
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.projects import (
    Scope,
    endpoints_of,
    latest_scope,
    project_at,
    record_use,
    scope_of,
    stored_scope,
)
from reflexq.pipelines import roles
from reflexq.pipelines.common.names import check_name
from reflexq.pipelines.common.validation import Model, storable, validate
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.keywords import checking_keywords, taking
from reflexq.pipelines.options import BATCH_OPTIONS, LOCAL, Options
from reflexq.pipelines.records import Run, Trial
from reflexq.pipelines.task import Task
from reflexq.pipelines.text import well_formed


@checking_keywords
class Memory:
    """Get one from `Client.memory`. Searching loads the embedder into this process."""

    def __init__(self, backend: Backend, namespace: str | None = None) -> None:
        try:
            self._named = None if namespace is None else check_name(namespace)
        except (TypeError, ValueError) as error:
            raise InputError(f"The namespace: {error}") from None
        self._backend, self._project = backend, "" if self._named else project_at()

    def __repr__(self) -> str:
        return f"Memory({self._named!r})" if self._named else f"Memory(of {self._project})"

    @property
    def namespace(self) -> str:
        """The one that was named, or else the one that the project used last."""
        return self._named or latest_scope(self._backend.redis, self._project).namespace

    @property
    def scope(self) -> Scope | None:
        """The `project` and the `endpoints` that it belongs to, unless a user made up its name."""
        redis = self._backend.redis
        return (
            stored_scope(redis, self._named) if self._named else latest_scope(redis, self._project)
        )

    def lessons(self, *, examples: bool = False) -> Iterator[Lesson]:
        """Every lesson and principle, oldest first; and then, if asked, every example."""
        yield from self._store.all("lessons")
        if examples:
            yield from self._store.all("examples")

    def get(self, lesson_id: str) -> Lesson:
        if not isinstance(lesson_id, str):
            raise InputError(f"Give a lesson's id, not a {type(lesson_id).__name__}.")
        if lesson := self._store.get([well_formed(lesson_id)]).get(lesson_id):
            return lesson
        raise InputError(
            f'The namespace "{self.namespace}" has no lesson "{lesson_id}". For the ids: '
            f"reflexq lessons list --examples --namespace {self.namespace}"
        )

    def sources(self, lesson_id: str) -> list[Source]:
        """Every task that the lesson came from."""
        return self._store.sources(self.get(lesson_id).id)

    def search(self, text: str, limit: int = 10, *, examples: bool = False) -> list[Match]:
        """The lessons whose tasks or failures are most like the text, each with its similarity."""
        if type(limit) is not int or not 1 <= limit <= 100:
            raise InputError(f"The limit must be a whole number from 1 to 100, not {limit!r}.")
        text = _checked(_Text, text=text).text
        store, index = self._store, self._backend.index
        stripped, best = store.preambles.strip(text), dict[str, Match]()
        names = [name for name in INDEX_NAMES if examples or name != "examples"]
        search = Search(store, index)
        found = [
            match for name in names for match in search.matches(name, stripped, -1, 16 * limit)
        ]
        for match in sorted(found, key=lambda match: -match.similarity):
            best.setdefault(match.lesson.id, match)
        return list(best.values())[:limit]

    def add(self, text: str, task: str) -> Lesson:
        """Add a lesson, with the text of a task that it applies to."""
        row, store = checked_row({"text": text, "task": task}), self._store_to_write()
        [(lesson_id, _)] = add_rows(store, [row])
        if lesson := store.get([lesson_id]).get(lesson_id):
            return lesson
        raise self._full()

    @taking(BATCH_OPTIONS, "Nothing was taught.")
    def teach(
        self, rows: Tasks, *, progress: Progress = lambda done, total: None, **options: Any
    ) -> int:
        """Keep each row's reference as an example, at no model call. Returns how many were kept.

        `rows` and `options` are read as by `Client.submit`. A row with no reference is skipped,
        and if any row is invalid, none is kept. `progress` is told how many rows are done.
        """
        given = self._options(options)
        with references_in(rows, given, reading_of(options)) as checked:
            resolved = self._resolved(given) if self._names_an_endpoint(options) else None
            return teach(self._backend, self._store_to_write(resolved), checked, given, progress)

    def edit(self, lesson_id: str, text: str) -> Lesson:
        """Returns the lesson that now holds this text, with the same source tasks.

        If it makes another point, it is a new, pinned lesson, and the old one is retired.
        """
        old, text = self.get(lesson_id), _checked(_Text, text=text).text.strip()
        if old.kind == "example":
            raise InputError("An example is an answer that passed its check, and cannot be edited.")
        if lesson := reword(self._store, old, text):
            return lesson
        raise self._full()

    def pin(self, lesson_id: str) -> None:
        """Show it wherever it is relevant. It is never held out, retired or evicted."""
        self._store.decide(self.get(lesson_id), "pinned")

    def retire(self, lesson_id: str) -> None:
        """Stop showing it. It is kept, so that it is not learnt again."""
        self._store.decide(self.get(lesson_id), "retired")

    def restore(self, lesson_id: str) -> None:
        """Undo `pin` or `retire`, so that its evidence decides its state again."""
        self._store.decide(self.get(lesson_id), "candidate")

    def delete(self, lesson_id: str) -> None:
        """Remove it, and any principle drawn from it, for good. It can be learnt again."""
        finish_interrupted(self._backend, self._store)
        delete_lesson(self._backend, self._store, self.get(lesson_id))

    @property
    def capacity(self) -> int:
        """The most lessons and examples that are kept. The least useful are evicted first."""
        return self._store.eviction.capacity

    @capacity.setter
    def capacity(self, capacity: int) -> None:
        if type(capacity) is not int or not 1 <= capacity <= 2**53:
            raise InputError(
                f"The capacity must be a whole number from 1 to 2**53, not {capacity!r}."
            )
        self._store_to_write().eviction.set_capacity(capacity)

    def export_file(self, path: str | os.PathLike[str], *, examples: bool = True) -> int:
        """Write a backup of the namespace. Returns how many rows were written."""
        store = self._store
        rows = (as_row(store, lesson) for lesson in self.lessons(examples=examples))
        check_writable(file := _as_path(path), "lessons")
        return write_lines(file, rows)

    @taking(FileOptions.model_fields)
    def import_file(self, path: str | os.PathLike[str], **how: str | None) -> int:
        """Returns how many new rows were kept. A file with a bad row imports nothing."""
        rows, store = read_rows(_as_path(path), **how), self._store_to_write()
        new = [lesson for lesson, is_new in add_rows(store, rows) if is_new]
        kept = store.get(new)
        return sum(lesson in kept for lesson in new)

    def reindex(self) -> None:
        """Build the index again from the ledger, with the embedder that is now set."""
        self._backend.index.rebuild(self._store)

    @taking(BATCH_OPTIONS)
    def consolidate(self, **options: Any) -> list[Lesson]:
        """Have a model sum up each group of related lessons. Returns the new principles."""
        from reflexq.memory.consolidation import consolidate

        resolved = self._resolved(self._options(options))
        self._require_consent(resolved)

        def sum_up(lessons: list[str]) -> str | None:
            return roles.sum_up(lessons, self._reflecting(lessons[0], Run(), resolved))

        return list(consolidate(self._store, self._backend.index.embedder, sum_up))

    @taking(BATCH_OPTIONS)
    def recall(self, task: str, failure: str | None = None, **options: Any) -> Recall:
        """What a trial of this task should be shown, after this failure if it is a retry.

        With `withhold=True` some is held out at random, so that `learn` can measure its effect.
        """
        _checked(_Question, task=task, failure=failure)
        given = self._options({"withhold": False, **options})
        if not given.recalls:
            return Recall()
        store = self._store_for(self._resolved(given) if self._names_an_endpoint(options) else None)
        store.preambles.learn([task])
        run = Run(trials=[Trial(answer="", passed=False, feedback=failure)] if failure else [])
        if given.searches:
            found = recall_relevant(store, self._backend.index, Task(prompt=task), run, given)
        else:
            found = recall_regardless(store, Task(prompt=task), run, given, Random(given.seed))
        if failure:  # Its own lessons are then this run's, and the retry puts them to the test.
            found = found.replacing(self_taught=False)
        if given.withhold and given.shares_lessons and not found.self_taught:
            return hold_out(found, Chooser(read_tallies({}), Random()))
        return found

    @taking(BATCH_OPTIONS)
    def learn(
        self,
        task: str,
        answer: str,
        *,
        passed: bool,
        feedback: str = "",
        failed_answer: str | None = None,
        recalled: Recall | None = None,
        **options: Any,
    ) -> list[Lesson]:
        """Report a trial of your own, and credit what was `recalled` for it. Returns its lessons.

        A failure is put to the reflector, with the check's `feedback`. A pass is kept as an
        example, at no model call. If it follows a `failed_answer`, give that and its `feedback`
        too, and the reflector draws a lesson from what changed.
        """
        texts = {"answer": answer, "feedback": feedback, "failed_answer": failed_answer}
        report = _checked(_Report, task=task, passed=passed, recalled=recalled, **texts)
        given = self._options(options)
        if not given.shares_lessons:
            return []
        reflects = not passed or (failed_answer is not None and given.contrast)
        resolved = self._resolved(given) if reflects or self._names_an_endpoint(options) else None
        store = self._store_to_write(resolved)
        run = report.as_run(store)
        # The model is asked first, so that a call which fails can be repeated and count once.
        drawn: list[str] = []
        if reflects:
            drawn = roles.reflect(self._reflecting(task, run, resolved or given)).lessons
        store.preambles.learn([task])
        share_example(store, Task(prompt=task), run, given)
        learned = share_lessons(store, drawn, Task(prompt=task), run) if drawn else []
        store.add_evidence([*credit(run), *credit_to_learned(run, learned)])
        return list(store.get(learned).values())

    def _full(self) -> InputError:
        return InputError(
            f'The namespace "{self.namespace}" is full of lessons that have proved more useful. '
            f"Raise its capacity, which is {self.capacity}, or delete some."
        )

    def _reflecting(self, task: str, run: Run, options: Options) -> Context:
        return Context(
            Task(prompt=task), options, run, "reflector", self._backend.reflector(options)
        )

    def _options(self, given: dict[str, Any]) -> Options:
        if "project" in given or given.get("namespace", self._named) != self._named:
            raise InputError(
                f'This is the namespace "{self.namespace}". For another, use Client.memory(NAME).'
            )
        return given_options(given, self._backend.settings)

    def _resolved(self, given: Options) -> Options:
        where = {"namespace": self._named} if self._named else {"project": self._project}
        return for_new_batch(given.model_copy(update=where), self._backend.settings)

    def _names_an_endpoint(self, options: dict[str, Any]) -> bool:
        """Whether a call that makes no model call says which of a project's memories it means."""
        return not self._named and bool(options.get("model") or options.get("base_url"))

    def _require_consent(self, options: Options) -> None:
        """To send a project's lessons to an endpoint that they were not given for."""
        scope = None if self._named else self.scope
        allowed = (LOCAL, *scope.endpoints) if scope and scope.endpoints else None
        if allowed and (others := [one for one in endpoints_of(options) if one not in allowed]):
            raise InputError(
                f"This project's lessons belong to {allowed[1]}, and would be sent to {others[0]}. "
                f"To allow that, name their namespace: {self.namespace}"
            )

    @property
    def _store(self) -> LessonStore:
        return LessonStore(self._backend.redis, self.namespace)

    def _store_for(self, resolved: Options | None) -> LessonStore:
        """A call that says where its text goes has the project's memory for those endpoints."""
        if resolved and (scope := scope_of(resolved)):
            record_use(self._backend.redis, scope)
            return LessonStore(self._backend.redis, scope.namespace)
        return self._store

    def _store_to_write(self, resolved: Options | None = None) -> LessonStore:
        if not (self._named or resolved):
            record_use(self._backend.redis, latest_scope(self._backend.redis, self._project))
        return self._store_for(resolved)


class _Text(BaseModel, strict=True):
    text: Text


class _Question(BaseModel, strict=True):
    task: Text
    failure: str | None


class _Report(BaseModel, strict=True):
    task: Text
    answer: str
    passed: bool
    feedback: str
    failed_answer: str | None
    recalled: Recall | None

    def as_run(self, store: LessonStore) -> Run:
        recalled = self.recalled or Recall()
        trial = recalled.noted_on(Trial(answer=self.answer, passed=self.passed))
        if not self.passed or self.failed_answer is None:
            return Run(trials=[trial.replacing(feedback=self.feedback)])
        # Only the lessons that this task's own failure taught are known to be new to the retry.
        own = [lesson for lesson in trial.lessons if store.sources_from(lesson, self.task)]
        failed = Trial(answer=self.failed_answer, passed=False, feedback=self.feedback)
        return Run(trials=[failed.replacing(lessons=trial.lessons, learned=own), trial])


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give the path of a file, not {path!r}.")
    return Path(path)


def _checked(model: type[Model], **arguments: object) -> Model:
    storable([text for text in arguments.values() if isinstance(text, str)])
    return validate(model, arguments, noun="argument")
