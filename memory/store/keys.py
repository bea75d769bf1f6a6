"""Names a namespace's keys in Redis, and runs scripts on them.

A script's file is named after the module that calls it, and `prelude.lua` comes before each.
"""

import hashlib
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from redis import Redis
from redis.exceptions import NoScriptError

NAMESPACES = "reflexq:namespaces"

IndexName = Literal["tasks", "failures", "examples"]
Category = Literal["lessons", "examples"]
"""Principles count as lessons."""
Listing = Category | Literal["edited", "reserve:examples"]
"""Also the examples whose answers were given by hand, and those that are retired."""


class Condition(NamedTuple):
    """What a field of some hash in the same Redis must hold, or must not, for a write to count."""

    key: str
    field: str
    value: str
    holds: bool = True


class Keyspace:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self.redis: Any = redis
        self._prefix = f"reflexq:memory:{namespace}:"

    def key(self, *parts: str) -> str:
        return self._prefix + ":".join(parts)

    def run(self, script: str, *args: str | int) -> Any:
        return run_script(self.redis, _source(script), self._prefix, *args)


def run_script(redis: Redis, source: str, *args: str | int) -> Any:
    """redis-py's `Script` loads a missing script and runs it, and a failover can come between."""
    try:
        return redis.evalsha(_digest(source), 0, *args)
    except NoScriptError:
        return redis.eval(source, 0, *args)


@cache
def _digest(source: str) -> str:
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


@cache
def _source(name: str) -> str:
    folder = files("reflexq.memory.store")
    return "".join(folder.joinpath(f"{part}.lua").read_text("utf-8") for part in ("prelude", name))
