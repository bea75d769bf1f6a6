"""Runs Lua scripts, each from the folder of the module that calls it.

Redis has no `require`, so shared functions are pasted in: prelude.lua before every script, and any
file that a line `--include PATH` names, by its path within workers/.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from redis import Redis
from redis.exceptions import NoScriptError

_WORKERS = Path(__file__).parent.parent
_INCLUDE = re.compile(r"^--include (\S+)$", re.MULTILINE)


class Scripts:
    """The scripts that lie beside a module, given its `__file__`."""

    def __init__(self, module_file: str) -> None:
        self._folder = Path(module_file).parent

    def run(self, redis: Redis, name: str, *args: str | int) -> Any:
        try:
            return redis.evalsha(_digest(self._folder, name), 0, *args)
        except NoScriptError:
            return redis.eval(source_of(self._folder, name).decode(), 0, *args)


def flattened(fields: Mapping[str, str | int]) -> list[str | int]:
    """A hash's fields and values in turn, as a script passes them to HSET."""
    return [part for field in fields.items() for part in field]


@cache
def _digest(folder: Path, name: str) -> str:
    return hashlib.sha1(source_of(folder, name), usedforsecurity=False).hexdigest()


def source_of(folder: Path, name: str) -> bytes:
    paths = [_WORKERS / "ledger/prelude.lua", *_with_includes(folder / f"{name}.lua")]
    return b"".join(path.read_bytes() for path in dict.fromkeys(paths))


def _with_includes(path: Path) -> Iterator[Path]:
    for included in _INCLUDE.findall(path.read_text("utf-8")):
        yield from _with_includes(_WORKERS / included)
    yield path
