"""The one folder that sandboxed code may write in."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from reflexq.pipelines.sandbox.limits import MB, Limits


@contextmanager
def scratch_folder() -> Iterator[str]:
    folder = os.path.realpath(tempfile.mkdtemp(prefix="reflexq-scratch-"))
    try:
        yield folder
    finally:
        _remove(folder)


def is_overfull(folder: str, limits: Limits) -> bool:
    """Whether the folder holds too much, or cannot be measured."""
    size = 0
    try:
        for count, file_size in enumerate(_sizes(folder), start=1):
            size += file_size
            if count > limits.files or size > limits.disk_mb * MB:
                return True
    except OSError:
        return True
    return False


def _sizes(folder: str) -> Iterator[int]:
    unvisited = [folder]
    while unvisited:
        # The code is still running, and may remove what was just listed.
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(unvisited.pop()) as found:
            for entry in found:
                if entry.is_dir(follow_symlinks=False):
                    unvisited.append(entry.path)
                with suppress(FileNotFoundError):
                    yield entry.stat(follow_symlinks=False).st_size


def _remove(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        with suppress(OSError, RecursionError):
            return shutil.rmtree(folder)
        # shutil.rmtree gives up on folders that are unreadable or nested a thousand deep.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            with suppress(OSError):
                subprocess.run([*command, folder], capture_output=True, env={"PATH": os.defpath})
