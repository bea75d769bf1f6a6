"""The log of what Chroma should hold, and how much of it each collection has been given.

A namespace has three indexes: lessons by task, lessons by failure, and examples by task. Each has a
log in Redis and a collection in Chroma. An entry of either is `LESSON:SOURCE`.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple, get_args

from reflexq.memory.lesson import Source, twin_id
from reflexq.memory.store.keys import IndexName, Keyspace
from reflexq.memory.store.vectors import Vector, kept_vector

INDEX_NAMES: tuple[IndexName, ...] = get_args(IndexName)

_REMOVALS_KEPT = 20_000
# A page of the log ends early once it has this many entries with no kept vector.
_PAGE, _MOST_TO_EMBED = 512, 256


def lesson_of(entry: str) -> str:
    return entry.partition(":")[0]


class IndexState(NamedTuple):
    embedder: str | None
    size: int
    latest: int
    """The position of its last change."""
    given: int
    """How far into the log the collection is."""
    run: str
    """Redis's id, which changes at a restart or a failover."""
    reconciled_in: str | None
    """The run in which the collection's entries were last compared with the log."""

    @property
    def is_reconciled(self) -> bool:
        return self.run == self.reconciled_in


class Backlog(NamedTuple):
    """A page of the log."""

    position: int
    """Where in the log it ends."""
    is_last: bool
    removed: list[str]
    kept: dict[str, Vector]
    """The added entries whose vectors were kept."""
    bare: dict[str, tuple[str, Source]]
    """The rest, each with its lesson's text and its source."""


class IndexLog:
    """`collection` is always the id that Chroma gave one."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._redis, self._key, self._run = keyspace.redis, keyspace.key, keyspace.run

    @property
    def position(self) -> int:
        """Rises with every change that an index must follow."""
        return int(self._redis.get(self._key("clock")) or 0)

    def tenant(self) -> str:
        """The secret name of the namespace's tenant in Chroma."""
        return str(self._run("index_log_tenant", secrets.token_hex(16)))

    def embedder(self) -> str | None:
        """None until something has been indexed."""
        name: str | None = self._redis.hget(self._key("settings"), "embedder")
        return name

    def start_again(self, embedder: str) -> None:
        with self._redis.pipeline() as change:
            change.unlink(self._key("indexed"), self._key("reconciled"))
            change.unlink(*(self._key("vectors", name) for name in INDEX_NAMES))
            change.hset(self._key("settings"), "embedder", embedder).execute()

    def state(self, name: IndexName, collection: str = "") -> IndexState:
        return IndexState(*self._run("index_log_state", name, collection))

    def confirm(self, name: IndexName, entries: Sequence[str], task: str) -> dict[str, bool]:
        """The entries that the log really has, each with whether this task or a twin taught it."""
        teachers = self._run("index_log_confirm", name, *entries) if entries else []
        twin = twin_id(task)
        return {
            entry: twin == (twin_id(teacher[1:]) if teacher.startswith("=") else teacher)
            for entry, teacher in zip(entries, teachers, strict=True)
            if teacher is not None
        }

    def removals(self, name: IndexName) -> list[str]:
        """The entries that were removed, and have not been added again."""
        return list(self._redis.zdiff([self._key("stale", name), self._key("log", name)]))

    def trim_removals(self, name: IndexName) -> None:
        self._redis.zremrangebyrank(self._key("stale", name), 0, -_REMOVALS_KEPT - 1)

    def backlog(self, name: IndexName, collection: str) -> Backlog:
        page = self._run("index_log_backlog", name, collection, _PAGE, _MOST_TO_EMBED)
        position, latest, removed, kept, bare = page
        return Backlog(
            position,
            position >= latest,
            removed,
            {entry: kept_vector(stored) for entry, stored in kept},
            {entry: (text, Source.model_validate_json(source)) for entry, text, source in bare},
        )

    def positions(self, name: IndexName) -> dict[str, int]:
        """Of every entry."""
        return dict(self._redis.zscan_iter(self._key("log", name), None, 5000, int))

    def advance(self, collection: str, position: int, run: str) -> None:
        self._run("index_log_advance", collection, position, run)

    def set_reconciled(self, collection: str, run: str) -> None:
        self._redis.hset(self._key("reconciled"), collection, run)

    def count_given(self, name: IndexName, collection: str) -> int:
        given = self._redis.hget(self._key("indexed"), collection) or 0
        return int(self._redis.zcount(self._key("log", name), 0, given))
