"""Keeps Chroma level with the ledger, and searches it.

The ledger logs every lesson and remembers how much of the log each collection has been given.
Every search first catches up, so a lesson can be recalled as soon as it is written. A collection
that was lost comes back under a new id, and so is rebuilt from the start of the log.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from reflexq.memory.chroma import Chroma, CollectionGone, Neighbour
from reflexq.memory.embedder import Embedder
from reflexq.memory.lesson import digest
from reflexq.memory.store import LessonStore
from reflexq.pipelines.errors import Unavailable

_BATCH = 64
_REST_SECONDS = 5


class Index:
    def __init__(self, chroma: Chroma, embedder: Embedder) -> None:
        self.embedder = embedder
        self._chroma = chroma
        self._collections: dict[str, str] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._outage: tuple[float, str] = (0, "")

    def search(self, store: LessonStore, task: str, count: int) -> list[Neighbour]:
        """The entries whose tasks are most like this one, nearest first."""
        try:
            return self._search(store, task, count)
        except CollectionGone:
            return self._search(store, task, count)

    def refresh(self, store: LessonStore) -> None:
        """Catch up, without trusting that the collection is still what it was."""
        self._collections.pop(store.namespace, None)
        self._catch_up(store)

    def _search(self, store: LessonStore, task: str, count: int) -> list[Neighbour]:
        collection = self._catch_up(store)
        [vector] = self.embedder.embed([task])
        with self._using_chroma(store):
            return self._chroma.nearest(collection, vector, count)

    def _catch_up(self, store: LessonStore) -> str:
        with self._locks[store.namespace], self._using_chroma(store):
            collection = self._collections.get(store.namespace) or self._open(store)
            done = store.indexed(collection)
            while entries := store.entries(done, _BATCH):
                ids, texts, tasks = zip(*entries, strict=True)
                self._chroma.add(collection, ids, self.embedder.embed(tasks), texts)
                done += len(entries)
                store.mark_indexed(collection, done)
            return collection

    def _open(self, store: LessonStore) -> str:
        # A collection for each namespace and embedder: filters are slow, and vectors must not mix.
        name = f"reflexq-{digest(store.namespace)}-{digest(self.embedder.name)}"
        about = {"namespace": store.namespace, "embedder": self.embedder.name}
        collection = self._chroma.open(name, about)
        if store.indexed(collection) > self._chroma.count(collection):
            store.mark_indexed(collection, 0)
        self._collections[store.namespace] = collection
        return collection

    @contextmanager
    def _using_chroma(self, store: LessonStore) -> Iterator[None]:
        """After a failure, fail at once for a while, or every trial would wait out the timeout."""
        until, cause = self._outage
        if time.monotonic() < until:
            raise Unavailable(cause)
        try:
            yield
        except Unavailable as error:
            self._collections.pop(store.namespace, None)
            if not isinstance(error, CollectionGone):
                self._outage = (time.monotonic() + _REST_SECONDS, str(error))
            raise
