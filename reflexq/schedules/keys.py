"""Where a schedule lies in Redis, and the scripts that change it."""

from functools import cache
from importlib.resources import files
from typing import Any, Literal

from redis import Redis
from redis.commands.core import Script

NAMES = "reflexq:schedules"
BEAT = "reflexq:worker:beat"

Duty = Literal["working", "notifying"]
Part = Literal["tasks", "seen", "taking", "history", "notices", Duty]


def key_of(name: str, part: Part | None = None) -> str:
    return f"reflexq:schedule:{name}:{part}" if part else f"reflexq:schedule:{name}"


def run(redis: Redis, script: str, *arguments: str | int) -> Any:
    return _loaded(script)(args=arguments, client=redis)


@cache
def _loaded(script: str) -> Script:
    return Script(None, (files("reflexq.schedules") / f"{script}.lua").read_bytes())  # type: ignore[arg-type]
