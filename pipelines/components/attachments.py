"""A small file or folder that a task names, packed so that workers need no shared disk."""

import base64
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 16 * 2**20
"""The limit for one file or folder. A larger one must be at the same path on the workers."""

_ROOT = "attached"


class Attachment(NamedTuple):
    path: str
    snapshot: Callable[[Path], dict[str, bytes] | None]
    """Gives a folder's files by name, or a file under "". None if it is too large."""

    def packed(self) -> str | None:
        """The same contents give the same text."""
        if (files := self.snapshot(Path(self.path))) is None:
            return None
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, contents in files.items():
                entry = zipfile.ZipInfo(f"{_ROOT}/{name}".removesuffix("/"))
                archive.writestr(entry, contents, zipfile.ZIP_DEFLATED)
        return base64.b64encode(packed.getvalue()).decode()


def unpack(packed: str, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(packed))) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > 4 * MAX_BYTES:
            raise ValueError("an attached file is larger than any that is ever packed.")
        archive.extractall(folder)


def unpacked_in(folder: Path) -> Path:
    return folder / _ROOT
