"""The few calls that we make to a Chroma server, over its HTTP API.

Chroma's Python client has no timeout, not even while it connects, and it builds whichever
embedding function a collection's stored configuration names. Plain requests have neither fault.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx2

from reflexq.pipelines.errors import Unavailable

Vector = list[float]

_COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"
_MOST_IDS = 5000


class CollectionGone(Unavailable):
    """The server no longer has the collection: its folder was deleted, say."""


@dataclass(frozen=True)
class Neighbour:
    id: str
    similarity: float


class Chroma:
    def __init__(self, url: str, timeout: float = 10) -> None:
        self.url = url
        # Chroma belongs on a private network, so lessons never go by way of a proxy.
        self._http = httpx2.Client(base_url=url, timeout=timeout, trust_env=False)

    def heartbeat(self) -> None:
        self._call("GET", "/api/v2/heartbeat")

    def open(self, name: str, metadata: dict[str, str]) -> str:
        """The id of the collection with this name, which is created if need be."""
        request = {
            "name": name,
            "metadata": metadata,
            "configuration": {"hnsw": {"space": "cosine"}},
            "get_or_create": True,
        }
        return str(self._call("POST", _COLLECTIONS, request)["id"])

    def find(self, name: str) -> str:
        """The id of the collection with this name. Raises `CollectionGone` if there is none."""
        return str(self._call("GET", f"{_COLLECTIONS}/{name}")["id"])

    def count(self, collection: str) -> int:
        return int(self._call("GET", f"{_COLLECTIONS}/{collection}/count"))

    def add(
        self, collection: str, ids: Sequence[str], vectors: Sequence[Vector], texts: Sequence[str]
    ) -> None:
        """A known id is ignored, so this is safe to repeat."""
        request = {"ids": ids, "embeddings": vectors, "documents": texts}
        self._call("POST", f"{_COLLECTIONS}/{collection}/add", request)

    def delete(self, collection: str, ids: Sequence[str]) -> None:
        for start in range(0, len(ids), _MOST_IDS):
            request = {"ids": ids[start : start + _MOST_IDS]}
            self._call("POST", f"{_COLLECTIONS}/{collection}/delete", request)

    def drop(self, name: str) -> None:
        with suppress(CollectionGone):
            self._call("DELETE", f"{_COLLECTIONS}/{name}")

    def nearest(
        self, collection: str, vector: Vector, count: int, among: list[str] | None = None
    ) -> list[Neighbour]:
        request = {"query_embeddings": [vector], "n_results": count, "include": ["distances"]}
        found = self._call("POST", f"{_COLLECTIONS}/{collection}/query", {**request, "ids": among})
        pairs = zip(found["ids"][0], found["distances"][0], strict=True)
        return [Neighbour(entry, 1 - distance) for entry, distance in pairs]

    def _call(self, method: str, path: str, body: object = None) -> Any:
        try:
            response = self._http.request(method, path, json=body)
            if response.is_success:
                return response.json()
        except (httpx2.HTTPError, ValueError) as error:
            raise Unavailable(f"Chroma at {self.url} is not answering: {error}") from error
        kind = CollectionGone if response.status_code == 404 else Unavailable
        raise kind(f"Chroma at {self.url} answered {response.status_code}: {response.text[:200]}")
