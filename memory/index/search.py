"""Searches the index, and keeps only the entries that Redis confirms."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from reflexq.memory.index.sync import Index
from reflexq.memory.lesson import Lesson
from reflexq.memory.store.index_log import lesson_of
from reflexq.memory.store.keys import IndexName
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.vectors import Vector
from reflexq.pipelines.records import Reason

# One lesson can have many entries, and some lessons found will be left out.
FETCHED = 48
_MOST_FETCHED = 3072
_FEW_LESSONS = 4

_FOUND_BY: dict[IndexName, Literal["task", "failure"]] = {
    "tasks": "task",
    "failures": "failure",
    "examples": "task",
}


class Match(NamedTuple):
    lesson: Lesson
    similarity: float

    def explained(self, by: Literal["task", "failure", "pinned"]) -> Lesson:
        return self.lesson.replacing(why=Reason(by=by, similarity=round(self.similarity, 2)))


class Hit(NamedTuple):
    """One entry that was found: a lesson, by way of one of its tasks."""

    match: Match
    is_own: bool
    """That task is the one being searched for, or its twin."""


class Search:
    """The searches for one task. Each raises `Unavailable` if Chroma is down."""

    def __init__(self, store: LessonStore, index: Index, task: str = "") -> None:
        self.store, self.index, self._task = store, index, task
        self.stripped = store.preambles.strip(task)
        self.vectors: dict[str, Vector] = {}
        """Of the texts that have been searched by."""

    def matches(
        self, name: IndexName, text: str, floor: float, count: int = FETCHED
    ) -> list[Match]:
        """Nearest first, each lesson once, with how it was found."""
        found = distinct(self.hits(name, text, floor, count))
        return [Match(match.explained(_FOUND_BY[name]), match.similarity) for match in found]

    def hits(
        self,
        name: IndexName,
        text: str,
        floor: float,
        count: int = FETCHED,
        among: list[str] | None = None,
    ) -> list[Hit]:
        """Nearest first. Retired lessons are left out, and do not use up `count`."""
        while True:
            found = self.index.search(self.store, name, text, count, among, self.vectors)
            near = {entry.id: entry.similarity for entry in found if entry.similarity >= floor}
            is_own = self.store.index_log.confirm(name, list(near), self._task)
            lessons = self.store.get(map(lesson_of, is_own))
            # Commits only add evidence. The first search that finds a lesson harmful unindexes it.
            if retired := [id for id, lesson in lessons.items() if lesson.state == "retired"]:
                for lesson in retired:
                    self.store.mark_harmful(lesson)
            elif len(near) == count < _MOST_FETCHED and _is_crowded(name, among, len(lessons)):
                count *= 8
            else:
                return [
                    Hit(Match(lessons[lesson_of(entry)], near[entry]), own)
                    for entry, own in is_own.items()
                    if lesson_of(entry) in lessons
                ]


def distinct(nearest_first: Iterable[Hit]) -> list[Match]:
    best: dict[str, Match] = {}
    for match, _ in nearest_first:
        best.setdefault(match.lesson.id, match)
    return list(best.values())


def _is_crowded(name: IndexName, among: list[str] | None, lessons: int) -> bool:
    """Whether a few lessons with many sources may have hidden the rest."""
    return name != "examples" and among is None and lessons < _FEW_LESSONS
