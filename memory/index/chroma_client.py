"""chromadb's asynchronous client, with a deadline, for callers that are threads.

Neither of chromadb's clients has a timeout, but a call of this one can be cancelled. It also keeps
one pool of connections for each event loop, where the other keeps one for each tenant.

Import this module only when Chroma is called, since chromadb takes a second to load.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import httpx
import httpx2

# Whole, and first. chromadb begins with a part of it, which fails while another thread loads it.
import numpy  # noqa: F401

from reflexq.pipelines.common.iri_grammar import deferring_iri_grammar

with deferring_iri_grammar():
    from chromadb import AsyncHttpClient
    from chromadb.api import AsyncClientAPI
    from chromadb.api.async_client import AsyncAdminClient
    from chromadb.api.async_fastapi import AsyncFastAPI
    from chromadb.api.models.AsyncCollection import AsyncCollection
    from chromadb.config import Settings
    from chromadb.errors import ChromaError, NotFoundError

Value = TypeVar("Value")

# After so many changes Chroma saves the whole index. Until then, each write reads them again.
CHANGES_A_SAVE = 256

_DATABASE = "reflexq"
_THREAD = "reflexq-chroma"
_HNSW: Any = {
    "space": "cosine",
    # At Chroma's default of 100, a search of a million entries misses one in seven of the nearest.
    "ef_search": 400,
    "sync_threshold": CHANGES_A_SAVE,
}
_starting = threading.Lock()

# httpx logs the URL of every request, and ours hold the secret names of tenants.
logging.getLogger("httpx").addFilter(lambda _: threading.current_thread().name != _THREAD)


class Tenants:
    """Opens the collections of any tenant on one server."""

    def __init__(self, url: str) -> None:
        self._url = url
        # Settings() would read CHROMA_* variables and .env, which can turn on telemetry.
        self._settings = Settings.model_construct(
            chroma_api_impl="chromadb.api.async_fastapi.AsyncFastAPI",
            chroma_server_host=url,
            chroma_server_http_port=8000,  # Required, but a URL overrides it.
            anonymized_telemetry=False,
        )
        self._admin = AsyncAdminClient(self._settings)
        self._clients: dict[str, AsyncClientAPI] = {}

    async def heartbeat(self) -> None:
        await (await AsyncHttpClient(self._url, settings=self._settings)).heartbeat()

    async def find(self, tenant: str, name: str) -> AsyncCollection:
        client = await self._client(tenant)
        return _for_our_vectors(await client.get_collection(name, embedding_function=None))

    async def open(self, tenant: str, name: str) -> AsyncCollection:
        with suppress(NotFoundError):
            return await self.find(tenant, name)
        # Either may exist already. Any other failure shows in the calls that follow.
        with suppress(ChromaError):
            await self._admin.create_tenant(tenant)
        with suppress(ChromaError):
            await self._admin.create_database(_DATABASE, tenant)
        client = await self._client(tenant)
        created = await client.get_or_create_collection(
            name, configuration={"hnsw": _HNSW}, embedding_function=None
        )
        return _for_our_vectors(created)

    async def drop(self, tenant: str, name: str) -> None:
        with suppress(NotFoundError):
            await (await self._client(tenant)).delete_collection(name)

    async def _client(self, tenant: str) -> AsyncClientAPI:
        if tenant not in self._clients:
            # Ask first, because chromadb never frees a client that failed to connect.
            await self._admin.get_database(_DATABASE, tenant)
            self._clients[tenant] = await AsyncHttpClient(
                self._url, settings=self._settings, tenant=tenant, database=_DATABASE
            )
        return self._clients[tenant]


def _for_our_vectors(collection: AsyncCollection) -> AsyncCollection:
    """Even when given vectors, `add` builds any embedding function that the stored schema names."""
    collection.get_model().serialized_schema = None
    return collection


def run(call: Coroutine[Any, Any, Value], seconds: float) -> Value:
    """Raises `TimeoutError` after `seconds`, and closes the call's connection."""
    with _starting:
        loop, pool = _loop_and_pool(os.getpid())
    # chromadb has no setting for this, and forgets the pool whenever any of its clients stops.
    # Its own would show HTTP_PROXY every tenant's name, and checks no certificate.
    AsyncFastAPI._clients[hash(loop)] = pool
    return asyncio.run_coroutine_threadsafe(asyncio.wait_for(call, seconds), loop).result()


@cache
def _loop_and_pool(pid: int) -> tuple[asyncio.AbstractEventLoop, httpx.AsyncClient]:
    """One of each for a process: a forked child has lost its parent's thread."""
    loop = asyncio.new_event_loop()
    pool = httpx.AsyncClient(
        headers={"content-type": "application/json"},
        trust_env=False,
        verify=httpx2.create_ssl_context(),
        timeout=None,
    )
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop, pool
