"""Keeps Chroma up to date with the lessons in Redis, and searches it.

Redis logs every change, and how much of the log each collection has been given. Every search first
catches up, so a lesson can be recalled as soon as it is written. A collection that was lost comes
back under a new id, and so is refilled from the start of the log, with the vectors that were kept.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from reflexq.memory.index.chroma import (
    Chroma,
    Collection,
    CollectionGone,
    Damaged,
    Neighbour,
    Value,
)
from reflexq.memory.index.embedder import Embedder
from reflexq.memory.index.tail import Tail, worth_a_write
from reflexq.memory.index.vectors import embed_once, search_vectors, vectors_of
from reflexq.memory.lesson import digest
from reflexq.memory.store.index_log import INDEX_NAMES, Backlog, IndexState
from reflexq.memory.store.keys import IndexName
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.vectors import Vector
from reflexq.pipelines.errors import Blocked, Unavailable

_Key = tuple[str, IndexName]


class _View(NamedTuple):
    """An index as this process knows it."""

    collection: Collection
    given: int
    """How far into the log the collection is."""
    seen: int
    """How far the tail goes on from there."""
    tail: Tail


class Index:
    def __init__(self, chroma: Chroma, embedder: Embedder) -> None:
        self.embedder = embedder
        self._chroma = chroma
        self._views: dict[_Key, _View] = {}
        self._locks: defaultdict[_Key, threading.Lock] = defaultdict(threading.Lock)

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

        def query(view: _View) -> list[Neighbour]:
            if text not in known:
                [known[text]] = search_vectors(self.embedder, store, [text])
            # Chroma refuses an id that it does not have.
            theirs = among and [entry for entry in among if entry not in view.tail.vectors]
            nearest = partial(self._chroma.nearest, view.collection, known[text], count, theirs)
            return view.tail.merged([] if theirs == [] else nearest(), known[text], count, among)

        return self._asking(store, name, self._caught_up, query) or []

    def search_around(
        self, store: LessonStore, name: IndexName, entries: Sequence[str], count: int
    ) -> dict[str, list[Neighbour]]:
        """The entries most like each of these, in one request."""

        def query(view: _View) -> dict[str, list[Neighbour]]:
            return self._chroma.nearest_to_entries(view.collection, entries, count)

        return (self._asking(store, name, self._written, query) if entries else None) or {}

    def refresh(self, store: LessonStore) -> None:
        """Give Chroma every change, without trusting that its collections are what they were."""
        for name in INDEX_NAMES:
            self._asking(store, name, self._written, lambda view: None)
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
        self,
        store: LessonStore,
        name: IndexName,
        view_of: Callable[[LessonStore, IndexName], _View | None],
        query: Callable[[_View], Value],
    ) -> Value | None:
        """None if the index is empty. A collection that turns out to be lost is made again."""

        def ask() -> Value | None:
            with self._forgetting_on_failure(store, name):
                return query(view) if (view := view_of(store, name)) else None

        with suppress(CollectionGone):
            return ask()
        return ask()

    def _caught_up(self, store: LessonStore, name: IndexName) -> _View | None:
        key = (store.namespace, name)
        known = self._views.get(key)
        if not (state := self._state(store, name, known)).size:
            return None
        if known and (known.given, known.seen) == (state.given, max(state.given, state.latest)):
            return known
        with self._locks[key]:
            view = self._views.get(key)
            # While this thread waited for the lock, another may have seen all that it needs.
            if view and view is not known and view.seen >= state.latest:
                return view
            collection = view.collection if view else self._open(store, name)
            return self._follow_log(
                store, name, collection, state.latest, worth_a_write(state.size)
            )

    def _written(self, store: LessonStore, name: IndexName) -> _View | None:
        """With no tail, and a collection that has been checked."""
        if not (latest := self._state(store, name, None).latest):
            return None
        with self._locks[store.namespace, name]:
            return self._follow_log(store, name, self._open(store, name), latest, 0)

    def _state(self, store: LessonStore, name: IndexName, view: _View | None) -> IndexState:
        state = store.index_log.state(name, view.collection.id if view else "")
        if state.embedder not in (None, self.embedder.name):
            raise Blocked(
                f'The namespace "{store.namespace}" was indexed with the embedder '
                f'"{state.embedder}", not "{self.embedder.name}". Set REFLEXQ_EMBEDDER back, or '
                f"change over with `reflexq lessons reindex --namespace {store.namespace}`."
            )
        return state

    def _follow_log(
        self, store: LessonStore, name: IndexName, collection: Collection, until: int, enough: int
    ) -> _View:
        """Fewer than `enough` new entries are left in the tail, unless something was removed."""
        key, log = (store.namespace, name), store.index_log
        view = self._views.get(key)
        tail = view.tail.vectors if view and view.collection == collection else {}
        while True:
            page = log.backlog(name, collection.id, tail)
            tail = {entry: tail[entry] for entry in page.known} | page.kept
            tail |= self._embedded(store, name, page)
            given = page.given
            if page.removed or len(tail) >= enough:
                self._chroma.delete(collection, page.removed)
                self._chroma.add(collection, list(tail), list(tail.values()))
                # A writer that is late sets the position back, so what it undid is done again.
                log.advance(collection.id, given := page.position)
                tail = {}
            if page.is_last or page.position >= until:
                view = self._views[key] = _View(collection, given, page.position, Tail(tail))
                return view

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
            store.index_log.advance(collection.id, 0)
        return collection

    @contextmanager
    def _forgetting_on_failure(self, store: LessonStore, name: IndexName) -> Iterator[None]:
        """The server may come back with another collection, or with less in this one."""
        try:
            yield
        except Unavailable as error:
            self._views.pop((store.namespace, name), None)
            if isinstance(error, Damaged):
                self._chroma.drop(*address(store, name, self.embedder.name))
                raise CollectionGone(str(error)) from error
            raise


def address(store: LessonStore, name: IndexName, embedder: str) -> tuple[str, str]:
    """The namespace's secret tenant, and the name of this index's collection in it.

    Each index has a collection, because filters are slow and two embedders' vectors must not mix.
    """
    return store.index_log.tenant(), f"{name}-{digest(embedder)}"
