"""Keeps a namespace within its capacity, by evicting what has been least useful."""

import heapq
import json
from collections.abc import Callable, Iterator
from itertools import chain, starmap
from typing import NamedTuple

from reflexq.memory.lesson import Lesson, State
from reflexq.memory.store.keys import Category, Keyspace

DEFAULT_CAPACITY = 100_000

_LOCK_SECONDS = 60
_PAGE = 500
_RANKS: dict[State, int] = {"retired": 0, "candidate": 1, "verified": 2}


class Eviction:
    def __init__(
        self,
        keyspace: Keyspace,
        oldest_first: Callable[[Category], Iterator[Lesson]],
        mark_harmful: Callable[[str], None],
    ) -> None:
        self._redis, self._key, self._run = keyspace.redis, keyspace.key, keyspace.run
        self._oldest_first, self._mark_harmful = oldest_first, mark_harmful

    @property
    def capacity(self) -> int:
        return int(self._redis.hget(self._key("settings"), "capacity") or DEFAULT_CAPACITY)

    def set_capacity(self, capacity: int) -> None:
        self._redis.hset(self._key("settings"), "capacity", capacity)
        while self._evict_down_to(capacity):
            pass

    def evict_excess(self) -> None:
        """Ranking reads every lesson, so only one worker does it, and frees 5% of the capacity."""
        lock = self._key("forgetting")
        while self._size() > (capacity := self.capacity):
            if not self._redis.set(lock, 1, nx=True, ex=_LOCK_SECONDS):
                return
            try:
                evicted = self._evict_down_to(capacity - capacity // 20)
            finally:
                self._redis.delete(lock)
            if not evicted:
                return

    def _evict_down_to(self, size: int) -> int:
        """The least useful go first, and among equals the oldest. Pins and edits never go.

        Returns how many it chose. Meanwhile a person may save some, or others may make the room.
        """
        if (excess := self._size() - size) <= 0:
            return 0
        lowest = heapq.nsmallest(excess, starmap(_standing, enumerate(self._evictable())))
        chosen = [(one.id, one.rank == _RANKS["retired"]) for one in lowest]
        for start in range(0, len(chosen), _PAGE):
            self._run("eviction_evict", size, json.dumps(chosen[start : start + _PAGE]))
        return len(chosen)

    def _evictable(self) -> Iterator[Lesson]:
        edited = set(self._redis.zrange(self._key("edited"), 0, -1))
        for lesson in chain(self._oldest_first("examples"), self._oldest_first("lessons")):
            if lesson.state != "pinned" and lesson.id not in edited:
                if lesson.evidence.harms:
                    self._mark_harmful(lesson.id)  # The script knows only the stored state.
                yield lesson

    def _size(self) -> int:
        return sum(self._redis.zcard(self._key(name)) for name in ("lessons", "examples"))


class _Standing(NamedTuple):
    """All that is held of each of the thousands to be evicted. The lowest goes first."""

    rank: int
    successes: int
    place: int
    id: str


def _standing(place: int, lesson: Lesson) -> _Standing:
    successes = lesson.evidence.fixes + lesson.evidence.passed
    return _Standing(_RANKS[lesson.state], successes, place, lesson.id)
