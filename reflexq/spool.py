"""Checks every task of a batch before any is submitted, in flat memory."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from reflexq.jsonl import Faults, Line, read_lines
from reflexq.pipelines.attachments import Attachment
from reflexq.pipelines.checks import (
    asks_model,
    attachments,
    parse_checks,
    runs_code,
    uses_reference,
)
from reflexq.pipelines.errors import InputError, TaskFault
from reflexq.pipelines.images import check_image
from reflexq.pipelines.options import Options, is_local
from reflexq.pipelines.presets import with_defaults
from reflexq.pipelines.rehearsal import rehearse
from reflexq.pipelines.strategies import strategy_of
from reflexq.pipelines.task import Task, as_list
from reflexq.pipelines.tools import parse_tools, tools_attachments, tools_run_code
from reflexq.pipelines.validation import storable, validate
from reflexq.workers.headroom import stored_size
from reflexq.workers.ledger import Manifest

Tasks = Iterable[Task | Mapping[str, Any]] | str | os.PathLike[str]
"""Tasks or dicts, or the path of a JSON Lines file."""

_BYTES_A_RESULT = 1500
_MOST_ATTACHED_BYTES = 64 * 2**20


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
        self.total = self._size = 0
        self._attachments: dict[str, Attachment] = {}
        self._folder = Path(tasks).parent if isinstance(tasks, str | os.PathLike) else None
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE task (id TEXT UNIQUE, json TEXT, place TEXT)")
        try:
            self._fill(islice(_rows(tasks), limit))
            if not self.total:
                raise InputError(
                    f"{tasks} has no tasks." if self._folder else "There are no tasks."
                )
            if self._lacks_judge:
                raise InputError('No task has a rubric, so the gate "split" would never close.')
        except BaseException:
            self.close()
            raise

    @property
    def fingerprint(self) -> str:
        return self._hash.hexdigest()

    @cached_property
    def manifest(self) -> Manifest:
        files = _packed(self._attachments.values())
        return Manifest(self.total, self.fingerprint, self._uses_reference, files)

    @property
    def size(self) -> int:
        """About what the batch will take in Redis once it has finished, in bytes."""
        return self._size + sum(map(stored_size, self.manifest.files.values()))

    def tasks(self) -> Iterator[Task]:
        return (Task.model_validate_json(stored) for _, stored in self)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Each task's id and JSON, in input order."""
        return self._database.execute("SELECT id, json FROM task ORDER BY rowid")

    def some_prompts(self, count: int = 1000) -> Iterator[str]:
        """Up to about this many, from all through the batch."""
        query = "SELECT json FROM task WHERE rowid % ? = 0"
        for (stored,) in self._database.execute(query, (max(1, self.total // count),)):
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
        strategy_of(self._options).check_task(whole)
        if not self.total and self._options.templates:
            rehearse(whole, self._options)
        self._hash.update(stored.encode() + b"\n")
        self.total += 1
        self._size += stored_size(stored) + _BYTES_A_RESULT
        checks = as_list(whole.check) + as_list(whole.hidden_check)
        for attachment in (*attachments(checks), *tools_attachments(whole)):
            self._attachments[attachment.path] = attachment
        self._lacks_judge = self._lacks_judge and not asks_model(as_list(whole.check))
        self._uses_reference = self._uses_reference or uses_reference(as_list(whole.check))
        self.runs_code |= runs_code(checks)
        self.runs_code |= tools_run_code(whole)
        calls = strategy_of(self._options).most_calls(whole, self._options)
        self.most_calls = max(self.most_calls, calls)


def _packed(found: Iterable[Attachment]) -> dict[str, str]:
    files: dict[str, str] = {}
    room = _MOST_ATTACHED_BYTES
    for attachment in found:
        try:
            packed = attachment.packed() if room > 0 else None
        except (OSError, sqlite3.Error, UnicodeError) as error:
            raise InputError(f"Cannot read {attachment.path}: {error}.") from None
        if packed:
            digest = hashlib.sha256(packed.encode()).hexdigest()
            room -= 0 if digest in files else len(packed)
            files |= {attachment.path: digest, digest: packed}
    return files


def _rows(tasks: Tasks) -> Iterator[tuple[str, object]]:
    if isinstance(tasks, str | os.PathLike):
        return ((line.place, line) for line in read_lines(Path(tasks)))
    if isinstance(tasks, Task | Mapping) or not isinstance(tasks, Iterable):
        raise InputError(f"Give a list or other iterable of tasks, not a {type(tasks).__name__}.")
    return ((f"task {number}", task) for number, task in enumerate(tasks, 1))
