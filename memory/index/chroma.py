"""The calls that we make to a Chroma server. Each has a deadline, and fails as `Unavailable`.

Chroma has no authentication, but it never lists its tenants. So a tenant with a secret name is out
of reach for whoever else can connect. Even so, it is given only ids and vectors, and no text.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from reflexq.memory.index.embedder import OTHER_SIZE
from reflexq.memory.index.together import Together
from reflexq.memory.store.vectors import Vector
from reflexq.pipelines.errors import Blocked, Unavailable

if TYPE_CHECKING:
    from chromadb.api.models.AsyncCollection import AsyncCollection

    from reflexq.memory.index.chroma_client import Tenants

Value = TypeVar("Value")

_MOST_IDS = 5000
_MOST_QUERIES = 32
# Calls share one thread. The rest queue before their deadline starts, or a burst would time out.
_MOST_IN_FLIGHT = 8
# After a timeout, calls fail at once for so long, or each that had queued would wait out its own.
_FAIL_FAST_SECONDS = 2


class CollectionGone(Unavailable):
    """The server no longer has the collection: its folder was deleted, say."""


class Damaged(Unavailable):
    """The server was killed as it wrote the collection, and will never read it again."""


@dataclass(frozen=True)
class Collection:
    id: str
    """A collection that is lost and created again gets a new id."""
    remote: "AsyncCollection" = field(compare=False)


class Neighbour(NamedTuple):
    id: str
    similarity: float


class Chroma:
    def __init__(self, url: str, timeout: float = 10) -> None:
        self.url = url
        self._timeout = timeout
        self._slots = threading.Semaphore(_MOST_IN_FLIGHT)
        self._timed_out_at = float("-inf")
        self._queries: dict[tuple[Collection, int], Together[Vector, list[Neighbour]]] = (
            defaultdict(partial(Together, _MOST_QUERIES))
        )

    def heartbeat(self) -> None:
        self._call(self._tenants.heartbeat())

    def open(self, tenant: str, name: str) -> Collection:
        """The collection with this name, which is created if need be."""
        remote = self._call(self._tenants.open(tenant, name), tenant)
        return Collection(str(remote.id), remote)

    def find(self, tenant: str, name: str) -> Collection:
        """Raises `CollectionGone` if there is no collection with this name."""
        remote = self._call(self._tenants.find(tenant, name), tenant)
        return Collection(str(remote.id), remote)

    def drop(self, tenant: str, name: str) -> None:
        self._call(self._tenants.drop(tenant, name), tenant)

    def count(self, collection: Collection) -> int:
        return self._call(collection.remote.count(), collection.remote.tenant)

    def ids(self, collection: Collection) -> set[str]:
        """Some may be missed if entries are being deleted."""
        found, remote = list[str](), collection.remote
        while True:
            page = remote.get(limit=_MOST_IDS, offset=len(found), include=[])
            found += (ids := self._call(page, remote.tenant)["ids"])
            if len(ids) < _MOST_IDS:
                return set(found)

    def add(self, collection: Collection, ids: Sequence[str], vectors: Sequence[Vector]) -> None:
        """A known id is ignored, so this is safe to repeat."""
        import numpy as np  # Here, so that commands which call no Chroma start quickly.

        if ids:
            remote = collection.remote
            self._call(remote.add(list(ids), np.array(vectors, np.float32)), remote.tenant)

    def delete(self, collection: Collection, ids: Sequence[str]) -> None:
        for start in range(0, len(ids), _MOST_IDS):
            page = list(ids[start : start + _MOST_IDS])
            self._call(collection.remote.delete(page), collection.remote.tenant)

    def replay_log(self, collection: Collection) -> None:
        """An index that Chroma closed to make room lacks its unsaved changes, until any write."""
        self.delete(collection, ["no such entry"])

    def nearest(
        self, collection: Collection, vector: Vector, count: int, among: list[str] | None = None
    ) -> list[Neighbour]:
        """Threads that ask at once share a request, which costs each a fraction of its own."""
        query = partial(self._query, collection, count=count, among=among)
        if among is not None:
            return query([vector])[0]
        return self._queries[collection, count].ask(vector, query)

    def nearest_to_entries(
        self, collection: Collection, ids: Sequence[str], count: int
    ) -> dict[str, list[Neighbour]]:
        """By their stored vectors, so each finds itself too. Unknown ids are left out."""
        remote = collection.remote
        stored: Any = self._call(remote.get(list(ids), include=["embeddings"]), remote.tenant)
        vectors = list(stored["embeddings"])
        found = self._query(collection, vectors, count, None) if vectors else []
        return dict(zip(stored["ids"], found, strict=True))

    def _query(
        self, collection: Collection, vectors: list[Vector], count: int, among: list[str] | None
    ) -> list[list[Neighbour]]:
        embeddings: list[Sequence[float]] = [*vectors]
        remote = collection.remote
        query = remote.query(embeddings, ids=among, n_results=count, include=["distances"])
        found = self._call(query, remote.tenant)
        return [
            [Neighbour(entry, 1 - distance) for entry, distance in zip(*one, strict=True)]
            for one in zip(found["ids"], found["distances"] or [], strict=True)
        ]

    @cached_property
    def _tenants(self) -> "Tenants":
        try:
            from reflexq.memory.index.chroma_client import Tenants
        except ValueError as error:  # Its settings have names as common as MIGRATIONS.
            raise Unavailable(
                "chromadb reads the environment and .env as it loads, and refuses what it found "
                f"there. Unset or rename that variable. {error}"
            ) from None
        return Tenants(self.url)

    def _call(self, call: Coroutine[Any, Any, Value], tenant: str | None = None) -> Value:
        from reflexq.memory.index.chroma_client import run

        arrived = time.monotonic()
        with self._slots:
            if self._timed_out_at + _FAIL_FAST_SECONDS < arrived:
                try:
                    return run(call, self._timeout)
                except TimeoutError:
                    self._timed_out_at = time.monotonic()
                except Exception as error:  # chromadb raises even plain `Exception`.
                    # Without its cause, whose message may name the tenant.
                    raise self._failure(error, tenant) from None
            else:
                call.close()
        raise Unavailable(
            f"Chroma at {self.url} is not answering: no reply within {self._timeout:g} s"
        )

    def _failure(self, error: Exception, tenant: str | None) -> Unavailable | Blocked:
        from chromadb.errors import ChromaError, NotFoundError

        said = str(error) or type(error).__name__
        said = (said.replace(tenant, "[secret]") if tenant else said)[:200]
        if isinstance(error, NotFoundError):
            return CollectionGone(f"Chroma at {self.url} has lost a collection: {said}")
        if "embedding with dimension" in said:
            return Blocked(OTHER_SIZE)
        if isinstance(error, ChromaError):
            kind = Damaged if "hnsw segment" in str(error) else Unavailable
            return kind(f"Chroma at {self.url} refused a request: {said}")
        return Unavailable(f"Chroma at {self.url} is not answering: {said}")
