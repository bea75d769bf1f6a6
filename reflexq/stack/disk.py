"""Tells whether a disk is full, which the servers report only in their own logs and words."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from reflexq.workers.settings.environment import Settings

_LEAST_FREE = 2**20


def full_disk(settings: Settings) -> str | None:
    """A message that names the disk and the next move, if one that reflexq writes to is full."""
    for folder, variable in ((settings.home, "REFLEXQ_HOME"), (_temporary_folder(), "TMPDIR")):
        if _is_full(existing_ancestor(folder)):
            return (
                f"The disk that holds {folder} is full: no space is left on it. "
                f"Free some, or set {variable} to a folder on another disk."
            )
    return None


def _temporary_folder() -> Path:
    """`tempfile` passes over a full disk, and raises if it finds no other."""
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        return Path(os.environ.get("TMPDIR", "/tmp"))


def existing_ancestor(folder: Path) -> Path:
    return next(one for one in (folder, *folder.absolute().parents) if os.path.isdir(one))


def _is_full(folder: Path) -> bool:
    """A quota, or a lack of inodes, shows only in a write that fails."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
        usage = shutil.disk_usage(folder)
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    # Some network file systems give no size.
    return usage.total > 0 and usage.free < _LEAST_FREE
