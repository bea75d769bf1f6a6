"""Finds the header in a grid of text, and names each row's cells by it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from reflexq.files.formats import limits
from reflexq.files.formats.rows import Row, Wanted
from reflexq.pipelines.errors import InputError

_SPACE = " \t\xa0\u3000\ufeff"


class Cells(NamedTuple):
    place: str
    texts: list[str]
    fault: str | None = None


class Fit(NamedTuple):
    """How much a row looks like a header. A greater value is a better fit."""

    is_enough: bool
    known: int
    width: int


def non_empty_rows(grid: Iterable[Cells]) -> Iterator[Cells]:
    """Drops empty rows, and strips each cell unless it has several lines, as code does."""
    for place, cells, fault in grid:
        texts = [cell if "\n" in cell else cell.strip(_SPACE) for cell in cells]
        if fault or any(texts):
            yield Cells(place, texts, fault)


def best_header(top: list[Cells], wanted: Wanted) -> tuple[Fit, int]:
    """The fit and the index of the likeliest header row. The first wins a tie."""
    fits = [Fit(*wanted.likeness(row.texts), sum(map(bool, row.texts))) for row in top]
    best = max(fits, default=Fit(False, 0, 0))
    return best, fits.index(best) if fits else 0


def top_of(rows: Iterator[Cells]) -> list[Cells]:
    return list(islice(rows, limits.HEADER_ROWS))


def table_rows(rows: Iterator[Cells], wanted: Wanted, advice: str) -> Iterator[Row]:
    """`advice` is for a row whose cells do not line up with the header's."""
    if not (top := top_of(rows)):
        return
    _, index = best_header(top, wanted)
    header = top[index]
    names = _names(header)
    unnamed = [name for name, text in zip(names, header.texts, strict=False) if not text]
    for place, cells, fault in chain(top[index + 1 :], rows):
        if fault:
            yield Row(place, None, fault)
        elif len(cells) < len(names) or any(cells[len(names) :]):
            width = len(cells) if len(cells) < len(names) else len(_trimmed(cells))
            cause = f"the header has {len(names)} columns, and this row has {width}."
            yield Row(place, None, f"{cause} {advice}")
        elif cells != header.texts:  # Tables that were joined end to end repeat their header.
            fields = dict(zip(names, cells, strict=False))
            for name in unnamed:
                if not fields[name]:
                    del fields[name]
            yield Row(place, fields, None, True)


def require_distinct(names: list[str], place: str) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'{place}: two columns are called "{twice[0]}". Rename one.')


def _names(header: Cells) -> list[str]:
    if header.fault:
        raise InputError(f"{header.place}: {header.fault}")
    named = enumerate(_trimmed(header.texts), 1)
    names = [" ".join(name.split()) or f"column {number}" for number, name in named]
    require_distinct(names, header.place)
    return names


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((number for number, cell in enumerate(cells, 1) if cell), default=0)]
