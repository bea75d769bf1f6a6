"""Finds a Redis server: the one on PATH, else conda-forge's build, fetched once."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from reflexq.pipelines.errors import Blocked

_OLDEST_MAJOR = 6
_PACKAGE = "redis-server >=8,<9"


def find_redis(home: Path) -> str | None:
    for name in ("redis-server", "valkey-server"):
        if (found := shutil.which(name)) and _is_recent(found):
            return found
    folder = _folder(home)
    return str(folder / "bin" / "redis-server") if (folder / "complete").exists() else None


def fetch_redis(home: Path) -> str:
    if found := find_redis(home):
        return found
    folder = _folder(home)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            print(f"Downloading Redis from conda-forge into {folder}, once.", file=sys.stderr)
            # In a process of its own, since a notebook's event loop is already running.
            if subprocess.run([sys.executable, "-P", "-m", __name__, folder]).returncode:
                raise Blocked(
                    f"Could not fetch Redis from conda-forge. Install redis-server {_OLDEST_MAJOR} "
                    "or later, or set REFLEXQ_REDIS_URL."
                )
            (folder / "complete").touch()
    return str(folder / "bin" / "redis-server")


def _folder(home: Path) -> Path:
    return home / "redis-server"


def _is_recent(program: str) -> bool:
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    version = re.search(r"\bv=(\d+)", said)
    return version is not None and int(version[1]) >= _OLDEST_MAJOR


async def _install(folder: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [_PACKAGE], virtual_packages=VirtualPackage.detect())
    size = sum(record.size or 0 for record in records)
    print(f"{len(records)} packages, {size / 1e6:.0f} MB.", file=sys.stderr)
    await install(records, folder, execute_link_scripts=False)


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1])))
    except Exception as error:
        sys.exit(str(error))
    # rattler's threads can crash the interpreter as it shuts down.
    os._exit(0)
