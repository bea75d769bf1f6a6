"""Compares a query's rows with the reference's, and lays rows out for a model to read."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from reflexq.pipelines.checks.sql.sqlite import MAX_ROWS, Row
from reflexq.pipelines.text import shorten

SHOWN_ROWS = 20
NO_QUERY = "The answer holds no SQL query. Give one SELECT statement in a ```sql block."


class QueryResult(NamedTuple):
    query: str | None
    feedback: str | None
    """What is wrong with the query, if anything is."""
    table: str = ""
    """The query's rows, if there is no reference."""


def as_table(columns: Sequence[str], rows: list[Row]) -> str:
    if not rows:
        return "The query returns no rows."
    lines = [
        " | ".join(
            "NULL" if cell is None else shorten(" ".join(str(cell).split()), 100) for cell in row
        )
        for row in (columns, *rows[:SHOWN_ROWS])
    ]
    return "\n".join([*lines, f"({_count(len(rows), 'row')})"])


def _comparable(rows: list[Row]) -> list[Row]:
    """With floats rounded, since a sum depends on the order of its terms."""
    return [tuple(map(_rounded, row)) for row in rows]


def _rounded(value: object) -> object:
    if isinstance(value, float) and not value.is_integer():
        return float(f"{value:.12g}")
    return value


def difference(got: list[Row], wanted: list[Row], ordered: bool) -> str | None:
    """How the rows differ, without any of the values that are wanted or their number."""
    got, wanted = _comparable(got), _comparable(wanted)
    if Counter(got) == Counter(wanted):
        misordered = ordered and got != wanted
        return "The query returns the right rows in the wrong order." if misordered else None
    if not got:
        return "The query returns no rows."
    if wanted and len(got[0]) != len(wanted[0]):
        columns = _count(len(got[0]), "column")
        return f"The query returns {columns}, but should return {len(wanted[0])}."
    if set(got) == set(wanted):
        repeats = "repeats rows that it should not" if len(got) > len(wanted) else "drops repeats"
        return f"The query returns the right values, but {repeats}. Check the use of DISTINCT."
    if _sorted_within(got) == _sorted_within(wanted):
        return "The query returns the right values with the columns in the wrong order."
    returned = f"The query returns {_count(len(got), 'row')}"
    if len(got) == len(wanted):
        return f"{returned}, as it should, but with wrong values."
    return f"{returned}, which is too {'many' if len(got) > len(wanted) else 'few'}."


def _sorted_within(rows: list[Row]) -> Counter[Row]:
    return Counter(tuple(sorted(row, key=hash)) for row in rows)


def _count(number: int, noun: str) -> str:
    if number > MAX_ROWS:
        return f"over {MAX_ROWS:,} {noun}s"
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
