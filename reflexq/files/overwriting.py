"""Tells whether a file may be replaced: only an earlier output of the same kind may be."""

import gzip
import json
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

from reflexq.pipelines.errors import InputError

Output = Literal["results", "archive", "lessons", "report", "plot"]

_HEAD_BYTES = 4096
_LONGEST_LINE = 2**28
_TABLE_HEADER = re.compile(rb'(?:\xef\xbb\xbf)?"?id"?[,;\t][^\n]*')


_NOUNS = {
    "results": "results",
    "archive": "an archive",
    "lessons": "an export of lessons",
    "report": "a report",
    "plot": "a plot",
}
# An output is recognised by the keys or columns of its first row, or else by its first bytes.
_KEYS = {
    "results": {"id", "status", "stop_reason", "hidden_passed"},
    "archive": {"reflexq_archive"},
    "lessons": {"format", "kind", "text", "state"},
}
_STARTS = {
    "report": "<!doctype html>.* · reflexq</title>".encode(),
    "plot": rb"(?:\x89PNG|<\?xml).*reflexq compare",
    "empty": rb"\Z",
}
_inputs: set[tuple[int, int, int]] = set()


def note_input(file: Path | int) -> None:
    """Protects an input file from being overwritten, even if it holds earlier results."""
    with suppress(OSError):
        _inputs.add(_identity(file))


def check_replaceable(path: Path, kind: Output) -> None:
    """Raises `InputError` unless this existing file is empty or an earlier output of `kind`."""
    found, wanted = _kind_of(path), _NOUNS[kind]
    if _identity(path) in _inputs:
        cause = "the tasks were read from it"
    elif found in (kind, "empty"):
        return
    elif found:
        cause = f"it holds {_NOUNS[found]}, not {wanted}"
    else:
        cause = f"it holds something other than {wanted} from reflexq"
    raise InputError(f"Will not overwrite {path}: {cause}. Give another name, or delete it first.")


def _identity(file: Path | int) -> tuple[int, int, int]:
    """Identifies a file through any link. The mtime guards against a reused inode."""
    found = os.stat(file)
    return found.st_dev, found.st_ino, found.st_mtime_ns


def _kind_of(path: Path) -> str | None:
    """A key of `_KEYS` or `_STARTS`. None for any other file, or one that cannot be read."""
    with (
        suppress(OSError, EOFError, zlib.error, ValueError, RecursionError),
        path.open("rb") as raw,
    ):
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if header := _TABLE_HEADER.match(head):
            keys = set(re.findall(r"\w+", header[0].decode(errors="replace")))
        elif head.startswith(b"{"):
            keys = set(json.loads(file.readline(_LONGEST_LINE)))
        else:
            return next(
                (k for k, start in _STARTS.items() if re.match(start, head, re.DOTALL)), None
            )
        return next((kind for kind, needed in _KEYS.items() if needed <= keys), None)
    return None
