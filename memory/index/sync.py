"""Keeps Chroma up to date with the lessons in Redis, and searches it.

Redis logs every change, and how much of the log each collection has been given. Every search first
catches up, so a lesson can be recalled as soon as it is written. A collection that was lost comes
back under a new id, and so is refilled from the start of the log, with the vectors that were kept.
After either server may have gone back in time, the collection is reconciled with the log.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from reflexq.memory.index.chroma import (
    Chroma,
    Collection,
    CollectionGone,
    Damaged,
    Neighbour,
    Value,
)
from reflexq.memory.index.embedder import Embedder
from reflexq.memory.index.together import Together
from reflexq.memory.index.vectors import embed_once, search_vectors, vectors_of
from reflexq.memory.lesson import digest
from reflexq.memory.store.index_log import INDEX_NAMES, Backlog, IndexState
from reflexq.memory.store.keys import IndexName
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.vectors import Vector
from reflexq.pipelines.errors import Blocked, Unavailable

_Key = tuple[str, IndexName]

# Chroma closes the index that it has used least lately, and keeps dozens or hundreds open.
_SURELY_OPEN_SECONDS = 1


class Index:
    def __init__(self, chroma: Chroma, embedder: Embedder) -> None:
        self.embedder = embedder
        self._chroma = chroma
        self._collections: dict[_Key, Collection] = {}
        self._open_until: dict[_Key, float] = defaultdict(float)
        self._writes: dict[_Key, Together[int, Collection]] = defaultdict(Together)

    def search(
        self,
        store: LessonStore,
        name: IndexName,
        text: str,
        count: int,
        among: list[str] | None = None,
        vectors: dict[str, Vector] | None = None,
    ) -> list[Neighbour]:
        """The entries most like this text, nearest first: of all, or `among` these.

        `vectors` are those that the caller has, by text. This text's is added to them.
        """
        known = {} if vectors is None else vectors

        def query(collection: Collection) -> list[Neighbour]:
            if text not in known:
                [known[text]] = search_vectors(self.embedder, store, [text])
            return self._chroma.nearest(collection, known[text], count, among)

        return self._asking(store, name, query) or []

    def search_around(
        self, store: LessonStore, name: IndexName, entries: Sequence[str], count: int
    ) -> dict[str, list[Neighbour]]:
        """The entries most like each of these, in one request."""

        query = partial(self._chroma.nearest_to_entries, ids=entries, count=count)
        return (self._asking(store, name, query) if entries else None) or {}

    def embedder_of(self, store: LessonStore) -> Embedder:
        """Raises `Blocked` if the namespace has another, whose texts must not be sent to this."""
        self._state(store, "tasks", None)
        return self.embedder

    def refresh(self, store: LessonStore) -> None:
        """Give Chroma every change, without trusting that its collections are what they were."""
        for name in INDEX_NAMES:
            self._collections.pop((store.namespace, name), None)
            self._asking(store, name, lambda collection: None)
            store.index_log.trim_removals(name)

    def purge(self, store: LessonStore) -> None:
        """Take what was deleted out of Chroma now. Unlike catching up, this embeds nothing."""
        if not (embedder := store.index_log.embedder()):
            return
        for name in INDEX_NAMES:
            if gone := store.index_log.removals(name):
                with suppress(CollectionGone):
                    self._chroma.delete(self._chroma.find(*address(store, name, embedder)), gone)

    def rebuild(self, store: LessonStore) -> None:
        """Embed everything again, and make this embedder the namespace's."""
        self.embedder.embed(["Nothing is dropped until the embedder is seen to work."])
        for embedder in filter(None, {store.index_log.embedder(), self.embedder.name}):
            for name in INDEX_NAMES:
                self._chroma.drop(*address(store, name, embedder))
        store.index_log.start_again(self.embedder.name)
        store.vectors.drop_recent()
        self.refresh(store)

    def _asking(
        self, store: LessonStore, name: IndexName, query: Callable[[Collection], Value]
    ) -> Value | None:
        """None if the index is empty. A collection that turns out to be lost is made again."""

        def ask() -> Value | None:
            with self._forgetting_on_failure(store, name):
                return query(collection) if (collection := self._caught_up(store, name)) else None

        with suppress(CollectionGone):
            return ask()
        return ask()

    def _caught_up(self, store: LessonStore, name: IndexName) -> Collection | None:
        """Threads that find the index behind share the next write, which takes all that is new."""
        key = (store.namespace, name)
        collection = self._collections.get(key)
        state = self._state(store, name, collection)
        is_sure = state.is_reconciled and time.monotonic() < self._open_until[key]
        if state.latest > state.given or (state.size and not is_sure):
            collection = self._writes[key].ask(state.latest, partial(self._write, store, name))
        return collection if state.size else None

    def _write(self, store: LessonStore, name: IndexName, up_to: list[int]) -> list[Collection]:
        key = (store.namespace, name)
        collection = self._collections.get(key) or self._open(store, name)
        page = self._write_a_page(store, name, collection)
        if not (page.removed or page.kept or page.bare):
            self._chroma.replay_log(collection)
        while not page.is_last and page.position < max(up_to):
            page = self._write_a_page(store, name, collection)
        self._open_until[key] = time.monotonic() + _SURELY_OPEN_SECONDS
        return [collection] * len(up_to)

    def _reconcile(
        self, store: LessonStore, name: IndexName, collection: Collection, state: IndexState
    ) -> None:
        """Deletes the entries that the log lacks, and goes back to the first that Chroma lacks."""
        held, logged = self._chroma.ids(collection), store.index_log.positions(name)
        self._chroma.delete(collection, list(held - logged.keys()))
        before_missing = (logged[entry] - 1 for entry in logged.keys() - held)
        store.index_log.advance(collection.id, min([state.given, *before_missing]), state.run)
        store.index_log.set_reconciled(collection.id, state.run)

    def _state(self, store: LessonStore, name: IndexName, known: Collection | None) -> IndexState:
        state = store.index_log.state(name, known.id if known else "")
        if state.embedder not in (None, self.embedder.name):
            raise Blocked(
                f'The namespace "{store.namespace}" was indexed with the embedder '
                f'"{state.embedder}", not "{self.embedder.name}". Set REFLEXQ_EMBEDDER back, or '
                f"change over with `reflexq lessons reindex --namespace {store.namespace}`."
            )
        return state

    def _write_a_page(self, store: LessonStore, name: IndexName, collection: Collection) -> Backlog:
        if not (state := self._state(store, name, collection)).is_reconciled:
            self._reconcile(store, name, collection, state)
        page = store.index_log.backlog(name, collection.id)
        vectors = page.kept | self._embedded(store, name, page)
        self._chroma.delete(collection, page.removed)
        self._chroma.add(collection, list(vectors), list(vectors.values()))
        # A writer that is late sets the position back, so what it undid is done again.
        store.index_log.advance(collection.id, page.position, state.run)
        return page

    def _embedded(self, store: LessonStore, name: IndexName, page: Backlog) -> dict[str, Vector]:
        if not page.bare:
            return {}
        made = vectors_of(partial(embed_once, self.embedder, store), name, page.bare)
        store.vectors.keep(name, made, page.position, self.embedder.name)
        return made

    def _open(self, store: LessonStore, name: IndexName) -> Collection:
        collection = self._chroma.open(*address(store, name, self.embedder.name))
        # It holds less than it was given if Chroma was restored from an older copy, say.
        if store.index_log.count_given(name, collection.id) > self._chroma.count(collection):
            self._reconcile(store, name, collection, self._state(store, name, collection))
        self._collections[store.namespace, name] = collection
        return collection

    @contextmanager
    def _forgetting_on_failure(self, store: LessonStore, name: IndexName) -> Iterator[None]:
        """The server may come back with another collection, or with less in this one."""
        try:
            yield
        except Unavailable as error:
            self._collections.pop((store.namespace, name), None)
            if isinstance(error, Damaged):
                self._chroma.drop(*address(store, name, self.embedder.name))
                raise CollectionGone(str(error)) from error
            raise


def address(store: LessonStore, name: IndexName, embedder: str) -> tuple[str, str]:
    """The namespace's secret tenant, and the name of this index's collection in it.

    Each index has a collection, because filters are slow and two embedders' vectors must not mix.
    """
    return store.index_log.tenant(), f"{name}-{digest(embedder)}"
