"""Finds a Redis server: the one on PATH, else conda-forge's build, fetched once."""

import re
import shutil
import subprocess
from pathlib import Path

from reflexq.pipelines.errors import Blocked
from reflexq.stack.conda import install_once, is_installed

_OLDEST_MAJOR = 6
_FOLDER = "redis-server"
_PACKAGE = "redis-server >=8,<9"


def find_redis(home: Path) -> str | None:
    for name in ("redis-server", "valkey-server"):
        if (found := shutil.which(name)) and major_version(found) >= _OLDEST_MAJOR:
            return found
    folder = home / _FOLDER
    return str(folder / "bin" / "redis-server") if is_installed(folder) else None


def fetch_redis(home: Path) -> str:
    if found := find_redis(home):
        return found
    folder = home / _FOLDER
    if not install_once("Redis", _PACKAGE, folder):
        raise Blocked(
            f"Could not fetch Redis from conda-forge. Install redis-server {_OLDEST_MAJOR} "
            "or later, or set REFLEXQ_REDIS_URL."
        )
    return str(folder / "bin" / "redis-server")


def major_version(program: str) -> int:
    output = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    version = re.search(r"\bv=(\d+)", output)
    return int(version[1]) if version else 0
