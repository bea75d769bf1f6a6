"""Reads and writes a namespace's lessons and examples. Chroma only indexes what is here."""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from random import Random
from typing import Any, cast

from pydantic import TypeAdapter
from redis import Redis

from reflexq.memory import sentences
from reflexq.memory.lesson import (
    Evidence,
    Lesson,
    Source,
    State,
    StoredState,
    digest,
    state_of,
    twin_id,
)
from reflexq.memory.store.deletions import Deletions
from reflexq.memory.store.eviction import DEFAULT_CAPACITY, Eviction
from reflexq.memory.store.index_log import IndexLog, lesson_of
from reflexq.memory.store.keys import NAMESPACES, Category, Condition, IndexName, Keyspace, Listing
from reflexq.memory.store.preambles import Preambles
from reflexq.memory.store.showings import Showings
from reflexq.memory.store.suspects import Suspects
from reflexq.memory.store.teachings import Teachings
from reflexq.memory.store.track_record import TrackRecord
from reflexq.memory.store.vectors import Vectors
from reflexq.memory.wording import is_specific

_FIELDS = ("text", "kind", "question", "state", "parents", *Evidence.model_fields)
_FIELDS_AS_JSON = json.dumps(_FIELDS)
_PAGE = 500
_SOURCES = TypeAdapter(list[Source])


def namespaces(redis: Redis) -> list[str]:
    return sorted(cast(set[str], redis.smembers(NAMESPACES)))


class LessonStore:
    def __init__(self, redis: Redis, namespace: str, fence: Sequence[Condition] = ()) -> None:
        """Sources are added and withdrawn only while every condition of the `fence` is met."""
        self.namespace = namespace
        self._fence = fence
        keyspace = Keyspace(redis, namespace)
        self._redis, self._key, self._run = keyspace.redis, keyspace.key, keyspace.run
        self.index_log = IndexLog(keyspace)
        self.vectors = Vectors(keyspace, fence)
        self.preambles = Preambles(keyspace)
        self.deletions = Deletions(keyspace)
        self.track_record = TrackRecord(keyspace)
        self.teachings = Teachings(keyspace)
        self.showings = Showings(keyspace)
        self.suspects = Suspects(keyspace)
        self.eviction = Eviction(keyspace, self.all, self.mark_harmful)

    def add(self, lesson: Lesson, source: Source, *, replaces: bool = False) -> bool:
        """Returns whether anything was new. A known lesson keeps its text, state and evidence.

        With `replaces`, a known example takes the new answer, unless its own is more trusted.
        """
        embedded = source.gist or self.preambles.strip(source.task)
        source = source.replacing(gist=embedded if sentences.is_long(source.task) else None)
        fields = lesson.model_dump(include={"text", "kind", "question", "state"}, exclude_none=True)
        counts = {name: str(count) for name, count in lesson.evidence}
        given = {
            "namespace": self.namespace,
            "id": lesson.id,
            "fields": {**fields, **counts, "parents": " ".join(lesson.parents)},
            "source": source.model_dump(exclude_none=True),
            "task": digest(source.task),
            "twin": twin_id(source.task),
            "indexes": _indexes(lesson, source),
            "is_long": sentences.is_long(embedded),
            "replaces": replaces,
            "quotable": list(map(digest, lesson.quotable)) if self._fence else [],
        }
        is_new, size, capacity = self._run(
            "lessons_add", json.dumps(self._fence), json.dumps(given)
        )
        if size > int(capacity or DEFAULT_CAPACITY):
            self.eviction.evict_excess()
        return bool(is_new)

    def get(self, ids: Iterable[str]) -> dict[str, Lesson]:
        """The lessons with these ids, in this order. Unknown ids are left out."""
        wanted = list(dict.fromkeys(ids))
        rows = self._run("lessons_get", _FIELDS_AS_JSON, *wanted).split("\n") if wanted else []
        found = (_lesson(lesson, row) for lesson, row in zip(wanted, rows, strict=True))
        return {lesson.id: lesson for lesson in found if lesson}

    def sources(self, lesson: str) -> list[Source]:
        """One for each task and origin that gave it."""
        stored = self._redis.hscan_iter(self._key("lesson", lesson), match="*:*", count=_PAGE)
        return _sources_in(dict(stored))

    def sources_of_examples(self, examples: Sequence[str]) -> dict[str, list[Source]]:
        """In one round trip. Unlike a lesson, an example has only a few."""
        rows = self._run("lessons_sources", *examples) if examples else []
        return {
            example: [source for stored in row for source in _sources(*stored)]
            for example, row in zip(examples, rows, strict=True)
        }

    def sources_from(self, lesson: str, task: str) -> list[Source]:
        fields = [f"{which}:{digest(task)}" for which in ("source", "later")]
        return _sources(*self._redis.hmget(self._key("lesson", lesson), fields))

    def some_sources(self, lesson: str, most: int) -> list[Source]:
        """A common lesson has as many sources as its batches had tasks."""
        stored = self._redis.hscan_iter(self._key("lesson", lesson), match="source:*", count=32)
        return [Source.model_validate_json(source) for _, source in islice(stored, most)]

    def newest(self, count: int) -> list[Lesson]:
        """The lessons most recently drawn, newest first."""
        entries = self._redis.zrevrange(self._key("log", "tasks"), 0, count - 1)
        return list(self.get(map(lesson_of, entries)).values())

    def ids_by_age(self, listing: Listing, places: range) -> list[str]:
        """Place 0 is the youngest."""
        found = self._redis.zrevrange(self._key(listing), places.start, places.stop - 1)
        return list(map(lesson_of, found)) if places else []

    def sample(self, count: int, random: Random, category: Category = "lessons") -> list[Lesson]:
        size = self.size(category)
        with self._redis.pipeline(transaction=False) as pipeline:
            for rank in random.sample(range(size), min(count, size)):
                pipeline.zrange(self._key(category), rank, rank)
            ids = [lesson for found in pipeline.execute() for lesson in found]
        return list(self.get(ids).values())

    def all(self, category: Category) -> Iterator[Lesson]:
        """Oldest first. Lessons may be added and deleted meanwhile."""
        for page in self._pages(category):
            yield from self.get(page).values()

    def texts_of_examples(self, but: Container[str]) -> Iterator[str]:
        """Their answers and questions. Many times as fast as reading the examples whole."""
        for page in self._pages("examples"):
            others = (example for example in page if example not in but)
            rows = self._run("lessons_get", '["text", "question"]', *others).replace("\n", ",")
            yield from filter(None, chain.from_iterable(json.loads(f"[{rows}]")))

    def _pages(self, category: Category) -> Iterator[list[str]]:
        key, after = self._key(category), 0
        while page := self._redis.zrangebyscore(
            key, f"({after}", "+inf", 0, _PAGE, withscores=True
        ):
            yield [lesson for lesson, _ in page]
            after = int(page[-1][1])

    def everything(self) -> Iterator[Lesson]:
        return chain(self.all("lessons"), self.all("examples"))

    def size(self, listing: Listing) -> int:
        return int(self._redis.zcard(self._key(listing)))

    def revision(self) -> tuple[str | None, ...]:
        """Changes when a person teaches, curates or deletes, but not as a batch adds examples."""
        return tuple(self._redis.hmget(self._key("settings"), "curations", "deletions"))

    def record_curation(self) -> None:
        """Has what was fitted to the examples fitted again."""
        self._run("lessons_count", "curations")

    @property
    def was_taught(self) -> bool:
        return bool(self.teachings.newest_first())

    def set_state(self, lesson: str, state: StoredState, *only_from: StoredState) -> None:
        """A retired lesson leaves the index, and any other returns to it."""
        self._run("lessons_set_state", lesson, state, *only_from)

    def mark_harmful(self, lesson: str) -> None:
        """Stores the evidence's verdict, unless a person has decided."""
        self.set_state(lesson, "harmful", "candidate", "verified")

    def decide(self, lesson: Lesson, state: State) -> None:
        """A person's decision. One to retire an example holds for its task's twins too."""
        self.set_state(lesson.id, state)
        if lesson.kind == "example":
            change = self._redis.sadd if state == "retired" else self._redis.srem
            for source in self.some_sources(lesson.id, 1):
                change(self._key("retired-twins"), twin_id(source.task))
                if state == "retired":
                    self.track_record.drop_outcomes(source.task)
            self.record_curation()

    def reword(self, lesson: str, text: str) -> None:
        self._run("lessons_reword", lesson, text)

    def pinned(self) -> list[str]:
        return sorted(self._redis.smembers(self._key("pinned")))

    def pinned_entries(self) -> list[str]:
        """What the pinned lessons are found by, in the index `tasks`."""
        return [
            f"{lesson}:{field.removeprefix('source:')}"
            for lesson in self.pinned()
            if self._redis.zscore(self._key("lessons"), lesson)
            for field, _ in islice(
                self._redis.hscan_iter(self._key("lesson", lesson), "source:*"), _PAGE
            )
        ]

    def add_evidence(self, credit: Iterable[tuple[str, str]]) -> None:
        """Adds one to each named count of each lesson, for trials outside a batch."""
        self._run("lessons_add_evidence", *(part for pair in credit for part in pair))

    def evidence_increment(self, lesson: str, count: str, by: int = 1) -> tuple[str, str, int]:
        """HINCRBY's arguments, for a step that commits its evidence together with its trial."""
        return self._key("lesson", lesson), count, by

    def delete(self, *lessons: str) -> None:
        for start in range(0, len(lessons), _PAGE):
            self._run("lessons_delete", *lessons[start : start + _PAGE])

    def withdraw(self, lesson: str, sources: Iterable[Source]) -> None:
        """The lesson no longer comes from these, nor has a text that only they gave it.

        With no source left it is deleted, and so are the principles drawn from it.
        """
        leaving = defaultdict[str, dict[str, bool]](dict)
        for source in sources:
            leaving[digest(source.task)][source.origin] = True
        if not leaving:
            return
        principles = self.principles_from(lesson)
        for one in (*principles, lesson):
            self._run("lessons_withdraw", json.dumps(self._fence), one, json.dumps(leaving))
        if principles and not self.get([lesson]):
            self.delete(*principles)

    def principles_from(self, lesson: str) -> list[str]:
        principles = self.get(self._redis.smembers(self._key("principles"))).values()
        return [one.id for one in principles if lesson in one.parents and one.id != lesson]


def _sources_in(stored: dict[str, str]) -> list[Source]:
    tasks = sorted(field.partition(":")[2] for field in stored if field.startswith("source:"))
    return [
        source
        for task in tasks
        for source in _sources(stored[f"source:{task}"], stored.get(f"later:{task}"))
    ]


def _sources(first: str | None, later: str | None) -> list[Source]:
    """Those of one task."""
    if not first:
        return []
    return [Source.model_validate_json(first), *(_SOURCES.validate_json(later) if later else ())]


def _indexes(lesson: Lesson, source: Source) -> list[IndexName]:
    if lesson.kind == "example":
        return ["examples"]
    return ["tasks", "failures"] if is_distinctive(source.failure) else ["tasks"]


def is_distinctive(failure: str | None) -> bool:
    """Feedback such as "The answer 7 is not correct" is like every other, so it finds nothing."""
    return failure is not None and is_specific(failure, words=3)


@lru_cache(maxsize=2048)
def _lesson(lesson: str, row: str) -> Lesson | None:
    """A recall reads dozens, of which few have changed since the last."""
    values = (None if value is False else value for value in json.loads(row))
    fields: dict[str, Any] = dict(zip(_FIELDS, values, strict=True))
    if fields["text"] is None:
        return None
    evidence = Evidence.model_validate(fields).consistent()
    state, parents = state_of(fields["state"], evidence), fields["parents"].split()
    return Lesson.model_validate(
        fields | {"id": lesson, "state": state, "evidence": evidence, "parents": parents}
    )
