"""Runs Lua scripts, each from the folder of the module that calls it.

Redis has no `require`, so shared functions are pasted in: prelude.lua before every script, and any
file that a line `--include PATH` names, by its path within workers/.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from redis import Redis

from reflexq.memory.store.keys import run_script

_WORKERS = Path(__file__).parent.parent
_INCLUDE = re.compile(r"^--include (\S+)$", re.MULTILINE)


class Scripts:
    """The scripts that lie beside a module, given its `__file__`."""

    def __init__(self, module_file: str) -> None:
        self._folder = Path(module_file).parent

    def run(self, redis: Redis, name: str, *args: str | int) -> Any:
        return run_script(redis, source_of(self._folder, name), *args)


def flattened(fields: Mapping[str, str | int]) -> list[str | int]:
    """A hash's fields and values in turn, as a script passes them to HSET."""
    return [part for field in fields.items() for part in field]


@cache
def source_of(folder: Path, name: str) -> str:
    paths = [_WORKERS / "ledger/prelude.lua", *_with_includes(folder / f"{name}.lua")]
    return "".join(path.read_text("utf-8") for path in dict.fromkeys(paths))


def _with_includes(path: Path) -> Iterator[Path]:
    for included in _INCLUDE.findall(path.read_text("utf-8")):
        yield from _with_includes(_WORKERS / included)
    yield path
