"""Reads and writes JSON Lines files."""

import codecs
import gzip
import io
import json
import os
import re
import secrets
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NoReturn

from reflexq.pipelines.errors import InputError

_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_NOT_DECODED = re.compile("[\udc80-\udcff]")
# JSON allows these raw, but terminals act on some, and some readers end a line at others.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_GZIP = b"\x1f\x8b"
_MOST_FAULTS = 20
STDOUT = Path("/dev/stdout")


@dataclass(frozen=True)
class Line:
    """A line that is not blank. It is parsed on demand, so that one bad line hides no others."""

    place: str
    text: str

    def parse(self) -> object:
        if "\0" in self.text or _NOT_DECODED.search(self.text):
            raise InputError("this is not UTF-8 text. Save the file as JSON Lines in UTF-8.")
        try:
            return json.loads(self.text, object_pairs_hook=_no_repeats, parse_constant=_no_nan)
        except json.JSONDecodeError as error:
            raise InputError(
                f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno}). "
                "Each line must be one whole JSON object."
            ) from None
        except InputError:
            raise
        except (RecursionError, ValueError):
            raise InputError("the row is nested too deeply, or a number is too long.") from None


class Faults:
    """Gathers the faults of an input, so that they can be mended in one go."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def add(self, place: str, error: InputError) -> None:
        self._found.append(f"{place}: {error}")
        if len(self._found) == _MOST_FAULTS:
            self._found.append(f"Stopped reading after {_MOST_FAULTS} faults.")
            self.raise_if_any()

    def raise_if_any(self) -> None:
        if self._found:
            raise InputError("\n".join(self._found)) from None


def read_lines(path: Path) -> Iterator[Line]:
    try:
        with path.open("rb") as file:
            raw = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file
            encoding = _MARKS.get(raw.peek(2)[:2], "utf-8-sig")
            text = io.TextIOWrapper(raw, encoding, errors="surrogateescape")
            for number, line in enumerate(text, 1):
                if line.strip():
                    yield Line(f"{path}, line {number}", line.rstrip())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not valid UTF-16. Save it as UTF-8.") from None


def check_writable(path: Path) -> None:
    """Finding out at the end of a long batch would be too late."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    folder = path.resolve().parent
    if not _is_stream(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}: its folder is missing or read-only.")


def write_lines(path: Path, rows: Iterable[object]) -> int:
    """Replaces the file in one step, so that a crash leaves the old one. Returns the row count."""
    try:
        if path == STDOUT:
            sys.stdout.flush()
            return _write(sys.stdout.buffer, rows)
        if _is_stream(path):
            with path.open("wb") as stream:
                return _write(stream, rows)
        return _replace(path, rows)
    except BrokenPipeError:
        raise  # As with `| head`. The command ends quietly.
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _replace(path: Path, rows: Iterable[object]) -> int:
    target = path.resolve()
    draft = target.with_name(f".reflexq-{secrets.token_hex(4)}.part")
    try:
        with draft.open("wb") as file:
            with (
                gzip.GzipFile("", "wb", 6, file)
                if path.suffix == ".gz"
                else nullcontext(file) as to
            ):
                count = _write(to, rows)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        _sync(target.parent)
    finally:
        draft.unlink(missing_ok=True)
    return count


def _sync(folder: Path) -> None:
    """The new name must outlast a power cut too. Some file systems cannot say so."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _write(file: BinaryIO | gzip.GzipFile, rows: Iterable[object]) -> int:
    return sum(bool(file.write(_line(row))) for row in rows)


def _line(row: object) -> bytes:
    """Always UTF-8, whatever the locale."""
    text = json.dumps(row, ensure_ascii=False)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode() + b"\n"


def _is_stream(path: Path) -> bool:
    return path == STDOUT or (path.exists() and not path.is_file())


def _no_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for name, value in pairs:
        if name in fields:
            raise InputError(f'"{name}" is given twice.')
        fields[name] = value
    return fields


def _no_nan(constant: str) -> NoReturn:
    raise InputError(f"{constant} is not valid JSON. Use null, or put it in quotes.")
