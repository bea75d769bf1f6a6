"""The checks behind `reflexq doctor`. Each fault comes with its fix."""

import shutil
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from redis import ResponseError

from reflexq.backend import Backend
from reflexq.memory.index.chroma import Chroma
from reflexq.memory.index.embedder import cached_embedder
from reflexq.pipelines.errors import InputError, ReflexqError
from reflexq.pipelines.sandbox.runner import isolation
from reflexq.stack.damage import damaged_copies
from reflexq.stack.disk import existing_ancestor, full_disk
from reflexq.stack.redis_binary import find_redis
from reflexq.workers.calls.embedders import embedder_route
from reflexq.workers.ledger.connection import without_login
from reflexq.workers.queues import unserved_roles
from reflexq.workers.settings.environment import OPENAI_URL, Settings


class Finding(NamedTuple):
    name: str
    level: Literal["ok", "note", "fault"]
    detail: str


def examine(backend: Backend) -> Iterator[Finding]:
    settings = backend.settings
    if full := full_disk(settings):
        yield Finding("disk", "fault", full)
    else:
        free = shutil.disk_usage(existing_ancestor(settings.home)).free
        yield Finding("disk", "ok", f"{free / 1e6:,.0f} MB free")
    for name, check, remedy in (
        ("redis", _redis, _remedy(settings.redis_url, "REFLEXQ_REDIS_URL")),
        ("chroma", _chroma, _remedy(settings.chroma_url, "REFLEXQ_CHROMA_URL")),
        ("sandbox", _sandbox, "Check the limits on processes and open files."),
    ):
        if full and backend.is_local:
            yield Finding(name, "note", "Not checked, since the disk is full.")
            continue
        try:
            yield from check(backend)
        except ReflexqError as error:
            yield Finding(name, "fault", f"{error} {remedy}")
    for copy in damaged_copies(settings):
        detail = f"{copy} holds damaged files of Redis's, and a report. Delete it when you like."
        yield Finding("damage", "note", detail)
    yield _embedder(settings)
    yield _model(settings)


def _remedy(url: str | None, variable: str) -> str:
    return f"Start it, or correct {variable}." if url else "`reflexq down` lets it start afresh."


def _redis(backend: Backend) -> Iterator[Finding]:
    settings = backend.settings
    if backend.is_local and not find_redis(settings.home):
        yield Finding("redis", "note", "Not on PATH. The first run fetches it from conda-forge.")
        return
    redis: Any = backend.redis
    version = redis.info("server")["redis_version"]
    yield Finding("redis", "ok", f"Version {version} at {without_login(settings.ledger_url)}")
    yield from _durability(redis)
    if redis.info("persistence").get("aof_last_write_status") == "err":
        detail = "Redis cannot write its log, as when its disk is full. Free some space there."
        yield Finding("disk", "fault", detail)
    if not (missing := unserved_roles(redis)):
        yield Finding("workers", "ok", "Every role has one.")
    elif backend.is_local:
        yield Finding("workers", "ok", "They start with a batch, or with `reflexq up`.")
    else:
        flags = " ".join(f"--role {role}" for role in missing)
        yield Finding("workers", "fault", f"Some roles have none. Run `reflexq worker {flags}`.")


def _durability(redis: Any) -> Iterator[Finding]:
    for name, setting, wanted, risk in (
        ("persistence", "appendonly", "yes", "A crash would lose work"),
        ("eviction", "maxmemory-policy", "noeviction", "A full Redis would drop work"),
    ):
        try:
            found = redis.config_get(setting).get(setting)
        except ResponseError:
            yield Finding(name, "note", f"Redis hides its settings. Set {setting} to {wanted}.")
            continue
        if found == wanted:
            yield Finding(name, "ok", f"{setting} {found}")
        else:
            mend = f"Put `{setting} {wanted}` in Redis's configuration."
            yield Finding(name, "fault", f"{setting} is {found}. {risk}. {mend}")


def _chroma(backend: Backend) -> Iterator[Finding]:
    if backend.is_local or backend.settings.chroma_url:
        Chroma(url := backend.chroma_url()).heartbeat()
        yield Finding("chroma", "ok", f"Answering at {without_login(url)}")
    else:
        yield Finding("chroma", "note", "REFLEXQ_CHROMA_URL is not set here. Actors need it.")


def _sandbox(backend: Backend) -> Iterator[Finding]:
    if kind := isolation():
        yield Finding("sandbox", "ok", kind)
    elif backend.settings.allow_unsandboxed:
        yield Finding("sandbox", "note", "None. As allowed, generated code runs with your rights.")
    else:
        yield Finding(
            "sandbox",
            "fault",
            "None, so `python` checks are refused. Use macOS or a Linux kernel with Landlock, or "
            "set REFLEXQ_ALLOW_UNSANDBOXED=1 to run generated code with your own rights.",
        )


def _embedder(settings: Settings) -> Finding:
    try:
        if route := embedder_route(settings, settings.embedder):
            where = f"{route.model} at {route.endpoint.base_url}"
            return Finding("embedder", "ok", f"{where}. No call was made to test it.")
    except InputError as error:
        return Finding("embedder", "fault", str(error))
    if cached_embedder(settings.embedder):
        return Finding("embedder", "ok", settings.embedder)
    return Finding("embedder", "note", f"{settings.embedder} is downloaded on first use.")


def _model(settings: Settings) -> Finding:
    if not (settings.key or settings.base_url):
        return Finding("model", "ok", "No key or URL is set, so the default is the local model.")
    key = "with" if settings.key else "without"
    url = settings.base_url or OPENAI_URL
    return Finding("model", "ok", f"Calls go to {url}, {key} a key. None was made to test it.")
