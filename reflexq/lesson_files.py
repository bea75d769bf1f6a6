"""Lessons to and from JSON Lines files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints

from reflexq.jsonl import Faults, read_lines, write_lines
from reflexq.memory.lesson import Evidence, Source, State
from reflexq.memory.store import LessonStore
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.validation import storable, validate

_Text = Annotated[str, StringConstraints(pattern=r"\S")]


class LessonRow(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    id: str | None = None
    """Follows from the text, so it is ignored on import."""
    text: _Text
    task: _Text
    state: State = "candidate"
    evidence: Evidence = Evidence()
    sources: list[Source] = []
    """Every task that the lesson came from, `task` included."""


def export_lessons(store: LessonStore, path: Path) -> int:
    return write_lines(path, _rows(store))


def read_lessons(path: Path) -> list[LessonRow]:
    rows, faults = [], Faults()
    for line in read_lines(path):
        try:
            fields = line.parse()
            storable(fields)
            rows.append(validate(LessonRow, fields))
        except InputError as error:
            faults.add(line.place, error)
    faults.raise_if_any()
    return rows


def import_lessons(store: LessonStore, rows: list[LessonRow]) -> int:
    """Returns how many rows held something new. Importing the same rows again changes nothing."""
    new = 0
    for row in rows:
        sources = [*row.sources, Source(task=row.task)]
        added = [store.add(row.text, source, row.state, row.evidence) for source in sources]
        new += any(added)
    return new


def _rows(store: LessonStore) -> Iterator[object]:
    for lesson in store:
        sources = store.sources(lesson.id)
        row = LessonRow(**dict(lesson), task=sources[0].task, sources=sources)
        yield row.model_dump(exclude_none=True)
