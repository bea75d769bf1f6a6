"""`Memory`, whose methods check their arguments and hand the work on."""

import os
from collections.abc import Iterator
from typing import Unpack

from reflexq.backend import Backend
from reflexq.batches.deletion import delete_lesson, finish_interrupted
from reflexq.batches.option_types import TypedKeywords
from reflexq.batches.teaching import Progress, references_in, teach, unteach
from reflexq.files.formats.options import FileOptions, reading_of
from reflexq.files.jsonl import check_writable, write_lines
from reflexq.files.lessons import add_rows, as_row, checked_row, read_rows
from reflexq.files.tasks.reader import Tasks, path_of
from reflexq.memory.disagreements import Disagreement, compare_examples, disagreements
from reflexq.memory.editing import add_example, edit_example, reword
from reflexq.memory.evidence.holdouts import Recall
from reflexq.memory.index.search import Match, Search
from reflexq.memory.lesson import Lesson, Source
from reflexq.memory.store.index_log import INDEX_NAMES
from reflexq.memory.store.keys import IndexName
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.projects import (
    Scope,
)
from reflexq.memory.store.showings import MOST_SHOWINGS
from reflexq.memory.store.teachings import Teaching
from reflexq.namespace import own_agent
from reflexq.namespace.arguments import as_path, check_limit, check_texts, checked
from reflexq.namespace.binding import Binding
from reflexq.namespace.showings import Showing, shown_to
from reflexq.pipelines import roles
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.keywords import checking_keywords, taking
from reflexq.pipelines.options import BATCH_OPTIONS
from reflexq.pipelines.records import Run
from reflexq.pipelines.task import Task
from reflexq.pipelines.text import well_formed


@checking_keywords
class Memory:
    """Get one from `Client.memory`. Searching may load the embedder into this process."""

    def __init__(self, backend: Backend, namespace: str | None = None) -> None:
        self._backend, self._binding = backend, Binding(backend, namespace)

    def __repr__(self) -> str:
        return f"Memory({self._binding})"

    @property
    def namespace(self) -> str:
        """The one that was named, or else the one that the project used last."""
        return self._binding.namespace

    @property
    def scope(self) -> Scope | None:
        """The `project` and the `endpoints` that it belongs to, unless a user made up its name."""
        return self._binding.scope

    def lessons(self, *, examples: bool = False) -> Iterator[Lesson]:
        """Every lesson and principle, oldest first; and then, if asked, every example."""
        yield from self._store.all("lessons")
        if examples:
            yield from self._store.all("examples")

    def examples(self) -> Iterator[Lesson]:
        """Every example, oldest first. Its task is its `question`, and its answer its `text`."""
        return self._store.all("examples")

    def get(self, lesson_id: str) -> Lesson:
        if not isinstance(lesson_id, str):
            raise InputError(f"Give a lesson's id, not a {type(lesson_id).__name__}.")
        if lesson := self._store.get([well_formed(lesson_id)]).get(lesson_id):
            return lesson
        raise InputError(
            f'The namespace "{self.namespace}" has no lesson "{lesson_id}", nor such an example. '
            "For the ids: "
            f"reflexq lessons list --examples --namespace {self.namespace}"
        )

    def sources(self, lesson_id: str) -> list[Source]:
        """Every task that the lesson came from."""
        return self._store.sources(self.get(lesson_id).id)

    def shown_to(self, example_id: str, limit: int = MOST_SHOWINGS) -> list[Showing]:
        """The latest tasks that were shown the example, newest first. The last 50 are known."""
        check_limit(limit, MOST_SHOWINGS)
        return shown_to(self._backend.ledger, self._store, self._example(example_id).id, limit)

    def search(self, text: str, limit: int = 10, *, examples: bool = False) -> list[Match]:
        """The lessons whose tasks or failures are most like the text, each with its similarity."""
        names = [name for name in INDEX_NAMES if examples or name != "examples"]
        return self._search(names, text, limit, 16)

    def search_examples(self, text: str, limit: int = 10) -> list[Match]:
        """The examples whose tasks are most like the text, each with its similarity."""
        return self._search(["examples"], text, limit, 1)

    def add(self, text: str, task: str) -> Lesson:
        """Add a lesson, with the text of a task that it applies to."""
        row, store = checked_row({"text": text, "task": task}), self._binding.store_to_write()
        [(lesson_id, _)] = add_rows(store, [row])
        if lesson := store.get([lesson_id]).get(lesson_id):
            return lesson
        raise self._full()

    def add_example(self, task: str, answer: str, *, system: str | None = None) -> Lesson:
        """Add an example, or edit the one that the task has. Only a person can replace it."""
        check_texts(task=task, answer=answer, system=system)
        return add_example(
            self._binding.store_to_write(), Task(prompt=task, system=system), answer.strip()
        )

    @taking(BATCH_OPTIONS, "Nothing was taught.")
    def teach(
        self,
        rows: Tasks,
        *,
        progress: Progress = lambda done, total: None,
        **options: Unpack[TypedKeywords],
    ) -> int:
        """Keep each row's reference as an example, at no model call. Returns how many were kept.

        `rows` and `options` are read as by `Client.submit`. A row with no reference is skipped,
        and if any row is invalid, none is kept. `progress` is told how many rows are done.
        """
        given = self._binding.options(options)
        with references_in(rows, given, reading_of(options)) as checked_rows:
            store = self._binding.store_to_write(self._binding.resolved_if_named(given, options))
            return teach(self._backend, store, checked_rows, path_of(rows), given, progress)

    def teachings(self) -> list[Teaching]:
        """The latest 100 calls of `teach` that have not been undone, newest first."""
        return self._store.teachings.newest_first()

    def unteach(self, teaching_id: str | None = None) -> Teaching:
        """Undo a `teach`, by default the latest, and return it. Answers that it replaced return."""
        return unteach(self._backend, self._store, teaching_id)

    def edit(self, lesson_id: str, text: str, *, task: str | None = None) -> Lesson:
        """Returns the lesson that now holds this text, or the example that now has this answer.

        A lesson that makes another point is a new, pinned one, and the old one is retired. So is
        an example that is given another `task`, and a new one takes its place.
        """
        old = self.get(lesson_id) if task is None else self._example(lesson_id)
        check_texts(text=text, **({} if task is None else {"task": task}))
        if old.kind == "example":
            return edit_example(self._store, old, text.strip(), task)
        if lesson := reword(self._store, old, text.strip()):
            return lesson
        raise self._full()

    def disagreements(self, *, progress: Progress = lambda done, total: None) -> list[Disagreement]:
        """The examples that near-identical ones contradict, the likeliest to be wrong first.

        It first compares those that are new or have changed, and tells `progress` how many.
        """
        store = self._store
        compare_examples(store, self._backend.index, progress)
        return disagreements(store, range(store.suspects.count()))

    def dismiss(self, example_id: str) -> None:
        """It and its rival are both right, so neither is a suspect until its answer changes."""
        self._store.suspects.dismiss(self._example(example_id).id)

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
        self._binding.store_to_write().eviction.set_capacity(capacity)

    def export_file(self, path: str | os.PathLike[str], *, examples: bool = True) -> int:
        """Write a backup of the namespace. Returns how many rows were written."""
        store = self._store
        rows = (as_row(store, lesson) for lesson in self.lessons(examples=examples))
        check_writable(file := as_path(path), "lessons")
        return write_lines(file, rows)

    @taking(FileOptions.model_fields)
    def import_file(self, /, path: str | os.PathLike[str], **how: str | None) -> int:
        """Returns how many new rows were kept. A file with a bad row imports nothing."""
        rows, store = read_rows(as_path(path), **how), self._binding.store_to_write()
        new = [lesson for lesson, is_new in add_rows(store, rows) if is_new]
        kept = store.get(new)
        return sum(lesson in kept for lesson in new)

    def reindex(self) -> None:
        """Build the index again from the ledger, with the embedder that is now set."""
        self._backend.index.rebuild(self._store)

    @taking(BATCH_OPTIONS)
    def consolidate(self, **options: Unpack[TypedKeywords]) -> list[Lesson]:
        """Have a model sum up each group of related lessons. Returns the new principles."""
        from reflexq.memory.consolidation import consolidate

        resolved = self._binding.resolved(self._binding.options(options))
        self._binding.require_consent(resolved)

        def sum_up(lessons: list[str]) -> str | None:
            return roles.sum_up(
                lessons, own_agent.reflecting(self._backend, lessons[0], Run(), resolved)
            )

        embedder = self._backend.index.embedder_of(self._store)
        return list(consolidate(self._store, embedder, sum_up))

    @taking(BATCH_OPTIONS)
    def recall(
        self, task: str, failure: str | None = None, **options: Unpack[TypedKeywords]
    ) -> Recall:
        """What a trial of this task should be shown, after this failure if it is a retry.

        With `withhold=True` some is held out at random, so that `learn` can measure its effect.
        """
        check_texts(task=task, failure=failure)
        given = self._binding.options({"withhold": False, **options})
        if not given.recalls:
            return Recall()
        store = self._binding.store_for(self._binding.resolved_if_named(given, options))
        return own_agent.recall(self._backend, store, task, failure, given)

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
        **options: Unpack[TypedKeywords],
    ) -> list[Lesson]:
        """Report a trial of your own, and credit what was `recalled` for it. Returns its lessons.

        A failure is put to the reflector, with the check's `feedback`. A pass is kept as an
        example, at no model call. If it follows a `failed_answer`, give that and its `feedback`
        too, and the reflector draws a lesson from what changed.
        """
        texts = {"answer": answer, "feedback": feedback, "failed_answer": failed_answer}
        report = checked(own_agent.Report, task=task, passed=passed, recalled=recalled, **texts)
        given = self._binding.options(options)
        if not given.shares_lessons:
            return []
        reflects = not passed or (failed_answer is not None and given.contrast)
        binding = self._binding
        resolved = (
            binding.resolved(given) if reflects else binding.resolved_if_named(given, options)
        )
        store = binding.store_to_write(resolved)
        return own_agent.learn(self._backend, store, report, given, resolved if reflects else None)

    def _full(self) -> InputError:
        return InputError(
            f'The namespace "{self.namespace}" is full of lessons that have proved more useful. '
            f"Raise its capacity, which is {self.capacity}, or delete some."
        )

    def _example(self, example_id: str) -> Lesson:
        if (found := self.get(example_id)).kind != "example":
            raise InputError(f'"{example_id}" is a {found.kind}, and this needs an example.')
        return found

    def _search(self, names: list[IndexName], text: str, limit: int, spread: int) -> list[Match]:
        """`spread` is how many entries are fetched for each match, since lessons have many."""
        check_limit(limit, 100)
        check_texts(text=text)
        store, best = self._store, dict[str, Match]()
        search, stripped = Search(store, self._backend.index), store.preambles.strip(text)
        found = [
            one for name in names for one in search.matches(name, stripped, -1, spread * limit)
        ]
        for match in sorted(found, key=lambda match: -match.similarity):
            best.setdefault(match.lesson.id, match)
        return list(best.values())[:limit]

    @property
    def _store(self) -> LessonStore:
        return self._binding.store
