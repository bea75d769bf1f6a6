"""A file's bytes, or those of standard input, unpacked if they are gzipped."""

import gzip
import io
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from reflexq.files.formats import limits
from reflexq.pipelines.errors import InputError

STDIN = Path("-")
BLOCK = 2**18

_GZIP = b"\x1f\x8b"


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def blocks_of(path: Path, *, bounded: bool = True) -> Iterator[bytes]:
    """The uncompressed bytes, in blocks of `BLOCK`. If `bounded`, a gzip bomb is refused."""
    name = name_of(path)
    if path == STDIN and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("Nothing is piped to standard input. Give a file.")
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            first = file.read(BLOCK)
            blocks = chain([first], iter(partial(file.read, BLOCK), b""))
            yield from _unpacked(first, file, name, bounded) if first.startswith(_GZIP) else blocks
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is damaged or cut short: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None


@contextmanager
def seekable(blocks: Iterable[bytes], path: Path) -> Iterator[IO[bytes]]:
    """Workbooks and Parquet files are read from their end, which a pipe or gzip cannot give."""
    if path != STDIN and path.is_file():
        with path.open("rb") as file:
            if file.peek(2)[:2] != _GZIP:
                yield file
                return
    with tempfile.TemporaryFile() as copy:
        copy.writelines(blocks)
        copy.seek(0)
        yield copy


class _Rewound(io.RawIOBase):
    """A file with its first block put back, which a pipe cannot do. Counts the bytes read."""

    def __init__(self, first: bytes, rest: IO[bytes]) -> None:
        self._first, self._rest = io.BytesIO(first), rest
        self.taken = 0

    def read(self, size: int = -1, /) -> bytes:
        data = self._first.read(size)
        data += self._rest.read(size - len(data))
        self.taken += len(data)
        return data


def _unpacked(first: bytes, rest: IO[bytes], name: str, bounded: bool) -> Iterator[bytes]:
    packed, size = _Rewound(first, rest), 0
    with gzip.GzipFile(fileobj=packed, mode="rb") as file:
        while block := file.read(BLOCK):
            size += len(block)
            if bounded:
                _require_in_bounds(name, packed.taken, size)
            yield block


def _require_in_bounds(name: str, packed: int, size: int) -> None:
    remedy = "If it is meant to, unpack it yourself."
    if size > limits.UNPACKED_BYTES:
        raise limits.too_large(name, limits.UNPACKED_BYTES, remedy)
    if size > max(limits.GZIP_FREE_BYTES, limits.GZIP_RATIO * packed):
        raise InputError(
            f"{name} unpacks to more than the limit of {limits.GZIP_RATIO} times its size. {remedy}"
        )
