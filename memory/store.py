"""A namespace's lessons in the ledger. This is the truth; Chroma is an index over it."""

from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any, NamedTuple, cast

from redis import Redis

from reflexq.memory.lesson import Evidence, Lesson, Source, State, digest, lesson_id

_NAMESPACES = "reflexq:namespaces"
_FIELDS = ("text", "state", *Evidence.model_fields)
_PAGE = 500
_ADD_LESSON = files("reflexq.memory").joinpath("add_lesson.lua").read_text("utf-8")


class Entry(NamedTuple):
    """One lesson under one of its sources: a line of the log, and a vector in the index."""

    id: str
    text: str
    task: str


def lesson_of(entry_id: str) -> str:
    return entry_id.partition(":")[0]


def namespaces(redis: Redis) -> list[str]:
    return sorted(cast(set[str], redis.smembers(_NAMESPACES)))


class LessonStore:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self.namespace = namespace
        self._redis: Any = redis
        self._prefix = f"reflexq:memory:{namespace}"
        self._log = f"{self._prefix}:log"
        self._by_age = f"{self._prefix}:by-age"
        self._indexed = f"{self._prefix}:indexed"

    def key(self, lesson: str) -> str:
        return f"{self._prefix}:lesson:{lesson}"

    def add(
        self,
        text: str,
        source: Source,
        state: State = "candidate",
        evidence: Evidence | None = None,
    ) -> bool:
        """Returns whether anything was new. A known lesson keeps its state and its evidence."""
        lesson = lesson_id(text)
        fields = {"text": text, "state": state, **dict(evidence or Evidence())}
        return bool(
            self._redis.register_script(_ADD_LESSON)(
                keys=[self.key(lesson), self._log, self._by_age, _NAMESPACES],
                args=[
                    self.namespace,
                    lesson,
                    digest(source.task),
                    source.model_dump_json(exclude_none=True),
                    *(part for field in fields.items() for part in field),
                ],
            )
        )

    def get(self, ids: Iterable[str]) -> dict[str, Lesson]:
        """The lessons with these ids, in this order. Unknown ids are left out."""
        wanted = list(dict.fromkeys(ids))
        with self._redis.pipeline(transaction=False) as pipeline:
            for lesson in wanted:
                pipeline.hmget(self.key(lesson), _FIELDS)
            rows = zip(wanted, pipeline.execute(), strict=True)
        return {lesson: _lesson(lesson, *row) for lesson, row in rows if row[0] is not None}

    def sources(self, lesson: str) -> list[Source]:
        stored = self._redis.hscan_iter(self.key(lesson), match="source:*", count=_PAGE)
        return [Source.model_validate_json(source) for _, source in sorted(dict(stored).items())]

    def newest(self, count: int) -> list[Lesson]:
        """The lessons most recently drawn, newest first."""
        entries = self._redis.lrange(self._log, -count, -1)
        return list(self.get(map(lesson_of, reversed(entries))).values())

    def __iter__(self) -> Iterator[Lesson]:
        """Every lesson, oldest first."""
        for start in range(0, self._redis.llen(self._by_age), _PAGE):
            yield from self.get(self._redis.lrange(self._by_age, start, start + _PAGE - 1)).values()

    def is_empty(self) -> bool:
        return not self._redis.exists(self._log)

    def indexed(self, collection: str) -> int:
        """How many lines of the log this Chroma collection has been given."""
        return int(self._redis.hget(self._indexed, collection) or 0)

    def mark_indexed(self, collection: str, count: int) -> None:
        self._redis.hset(self._indexed, collection, count)

    def entries(self, start: int, count: int) -> list[Entry]:
        ids = self._redis.lrange(self._log, start, start + count - 1)
        with self._redis.pipeline(transaction=False) as pipeline:
            for entry in ids:
                lesson, _, source = entry.partition(":")
                pipeline.hmget(self.key(lesson), "text", f"source:{source}")
            rows = zip(ids, pipeline.execute(), strict=True)
        return [
            Entry(entry, text, Source.model_validate_json(source).task)
            for entry, (text, source) in rows
        ]


def _lesson(lesson: str, text: str, state: State, *counts: str) -> Lesson:
    evidence = Evidence.model_validate(dict(zip(Evidence.model_fields, counts, strict=True)))
    if state == "candidate" and evidence.fixes:
        state = "verified"
    return Lesson(id=lesson, text=text, state=state, evidence=evidence)
