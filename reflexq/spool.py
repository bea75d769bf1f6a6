"""Checks every task of a batch before any is submitted, in flat memory."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from reflexq.jsonl import Faults, Line, read_lines
from reflexq.pipelines.checks import asks_model, parse_checks, runs_code, uses_reference
from reflexq.pipelines.errors import InputError, TaskFault
from reflexq.pipelines.images import check_image
from reflexq.pipelines.options import Options, is_local
from reflexq.pipelines.presets import with_defaults
from reflexq.pipelines.rehearsal import rehearse
from reflexq.pipelines.strategies import strategy_of
from reflexq.pipelines.task import Task, as_list
from reflexq.pipelines.tools import parse_tools, tools_run_code
from reflexq.pipelines.validation import storable, validate
from reflexq.workers.ledger import Manifest

Tasks = Iterable[Task | Mapping[str, Any]] | str | os.PathLike[str]
"""Tasks or dicts, or the path of a JSON Lines file."""


class Spool:
    """The valid tasks of one submission, in a temporary database. A generator is read only once."""

    def __init__(self, tasks: Tasks, options: Options, limit: int | None = None) -> None:
        self.runs_code = False
        self._uses_reference = False
        self._lacks_judge = options.gate == "split"
        self.most_calls = 0
        """For any one task."""
        self._options = with_defaults(options)
        self._hash = hashlib.sha256()
        self._total = 0
        self._folder = Path(tasks).parent if isinstance(tasks, str | os.PathLike) else None
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE task (id TEXT UNIQUE, json TEXT, place TEXT)")
        try:
            self._fill(islice(_rows(tasks), limit))
            if not self._total:
                raise InputError(
                    f"{tasks} has no tasks." if self._folder else "There are no tasks."
                )
            if self._lacks_judge:
                raise InputError('No task has a rubric, so the gate "split" would never close.')
        except BaseException:
            self.close()
            raise

    @property
    def manifest(self) -> Manifest:
        return Manifest(self._total, self._hash.hexdigest(), self._uses_reference)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Each task's id and JSON, in input order."""
        return self._database.execute("SELECT id, json FROM task ORDER BY rowid")

    def some_prompts(self, count: int = 1000) -> Iterator[str]:
        """Up to about this many, from all through the batch."""
        query = "SELECT json FROM task WHERE rowid % ? = 0"
        for (stored,) in self._database.execute(query, (max(1, self._total // count),)):
            yield Task.model_validate_json(stored).prompt

    def close(self) -> None:
        self._database.close()

    def _fill(self, rows: Iterable[tuple[str, object]]) -> None:
        faults = Faults()
        for number, (place, row) in enumerate(rows, 1):
            try:
                self._add(
                    self._checked(row.parse() if isinstance(row, Line) else row, number), place
                )
            except InputError as error:
                faults.add(place, error)
            except TaskFault as error:
                raise InputError(str(error)) from None
        faults.raise_if_any()

    def _checked(self, row: object, number: int) -> Task:
        if not isinstance(row, Task | Mapping):
            raise InputError(f'a task is an object with a "prompt", not a {type(row).__name__}.')
        task = validate(Task, row)
        checks = as_list(task.check)
        if task.expected is not None:
            checks.append({"type": "match", "answer": task.expected})
        if not checks and not self._options.check:
            raise InputError('there is no check. Add "check" or "expected", or give the batch one.')
        try:
            hidden = (
                None if task.hidden_check is None else parse_checks(task.hidden_check, self._folder)
            )
        except InputError as error:
            raise InputError(f"hidden_check: {error}") from None
        if task.images and is_local(self._options.model):
            raise InputError("the local model cannot see images. Give a --model that can.")
        for image in task.images:
            check_image(image)
        return task.model_copy(
            update={
                "tools": task.tools and parse_tools(task.tools, self._folder),
                "id": str(number) if task.id is None else task.id,
                "expected": None,
                "check": parse_checks(checks, self._folder) if checks else None,
                "hidden_check": hidden,
            }
        )

    def _add(self, task: Task, place: str) -> None:
        stored = storable(task.model_dump(exclude_defaults=True))
        try:
            self._database.execute("INSERT INTO task VALUES (?, ?, ?)", (task.id, stored, place))
        except sqlite3.IntegrityError:
            query = "SELECT place FROM task WHERE id = ?"
            [first] = self._database.execute(query, (task.id,)).fetchone()
            raise InputError(f'the id "{task.id}" is already used by {first}.') from None
        whole = self._options.completed(task)
        if not self._total and self._options.templates:
            rehearse(whole, self._options)
        self._hash.update(stored.encode() + b"\n")
        self._total += 1
        self._lacks_judge = self._lacks_judge and not asks_model(as_list(whole.check))
        self._uses_reference = self._uses_reference or uses_reference(as_list(whole.check))
        self.runs_code |= runs_code(as_list(whole.check) + as_list(whole.hidden_check))
        self.runs_code |= tools_run_code(whole)
        calls = strategy_of(self._options).most_calls(whole, self._options)
        self.most_calls = max(self.most_calls, calls)


def _rows(tasks: Tasks) -> Iterator[tuple[str, object]]:
    if isinstance(tasks, str | os.PathLike):
        return ((line.place, line) for line in read_lines(Path(tasks)))
    if isinstance(tasks, Task | Mapping) or not isinstance(tasks, Iterable):
        raise InputError(f"Give a list or other iterable of tasks, not a {type(tasks).__name__}.")
    return ((f"task {number}", task) for number, task in enumerate(tasks, 1))
