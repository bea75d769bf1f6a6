"""Reads CSV and TSV. The delimiter is whichever splits a line into the best header."""

import csv
import re
from collections.abc import Iterable, Iterator

from reflexq.files.formats import limits
from reflexq.files.formats.decoding import UNDECODED, is_undecoded, lines_of
from reflexq.files.formats.rows import Row, Wanted
from reflexq.files.formats.tables import Cells, best_header, non_empty_rows, table_rows, top_of
from reflexq.pipelines.errors import InputError

_DELIMITERS = ",\t;|"
_FOR_EXCEL = re.compile(r'"?sep=([^"\n ])"?\n', re.IGNORECASE)
_MISALIGNED = (
    "Put quotes around a cell that holds the delimiter or a line end, or give --delimiter."
)
_MISQUOTED = 'a quote is out of place or never closed. Within a quoted cell, write " as "".'


def delimited_rows(
    texts: Iterable[str], name: str, wanted: Wanted, delimiter: str
) -> Iterator[Row]:
    grid = _grid(lines_of(texts, name), name, delimiter)
    return table_rows(non_empty_rows(grid), wanted, _MISALIGNED)


def find_delimiter(head: str, name: str, wanted: Wanted, usual: str) -> str:
    """The delimiter that gives the best header. `usual` breaks a tie, as in a one-column table."""
    if declared := _FOR_EXCEL.match(head):
        return declared[1]
    lines = head.split("\n")
    tops = {one: top_of(non_empty_rows(_grid(lines, name, one))) for one in _DELIMITERS}
    fits = {one: best_header(top, wanted)[0] for one, top in tops.items()}
    best = max(fits.values())
    rivals = [one for one, fit in fits.items() if fit == best]
    if best.is_enough and best.width > 1 and len(rivals) > 1:
        raise InputError(
            f"{name}: the header can be split at {rivals[0]!r} or at {rivals[1]!r}. "
            "Give --delimiter."
        )
    return usual if usual in rivals else rivals[0]


def _grid(lines: Iterable[str], name: str, delimiter: str) -> Iterator[Cells]:
    row_lines: list[str] = []

    def feed() -> Iterator[str]:
        """Keeps the lines of the row that is being read, for its size limit and its errors."""
        size = 0
        for line in lines:
            size = len(line) + 1 + (size if row_lines else 0)
            if size > limits.ROW_CHARS:
                raise limits.row_too_long(place)
            row_lines.append(line)
            yield line + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARS))
    reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place, fault = f"{name}, line {reader.line_num + 1}", None
        row_lines.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells, fault = _after_quoting_error(row_lines, delimiter)
        yield Cells(place, cells, UNDECODED if any(map(is_undecoded, row_lines)) else fault)


def _after_quoting_error(lines: list[str], delimiter: str) -> tuple[list[str], str | None]:
    """Plain TSV has no quoting, so there a cell may begin with a quotation."""
    if delimiter == "\t" and len(lines) == 1:
        return lines[0].split("\t"), None
    return [], _MISQUOTED
