"""Runs both queries and compares their rows.

It has a process of its own, since SQLite cannot bound one connection's memory, nor be
interrupted within a function.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable

from reflexq.pipelines.checks.sql_database import MAX_ROWS, BadReference, Database, Row, is_locked
from reflexq.pipelines.checks.sql_hints import Hints
from reflexq.pipelines.checks.sql_text import extract_query, is_ordered

_HINT_SECONDS = 0.5


def run(report: Callable[..., None], reply: str, path: str, reference: str, timeout: float) -> None:
    try:
        database = Database(path, timeout)
        wanted = database.reference_rows(reference)
        report(reference_ran=True)
        report(query=(query := extract_query(reply)))
        report(feedback=_judge(database, query, wanted, is_ordered(reference)))
    except BadReference as fault:
        report(fault=str(fault))
    except MemoryError:
        report(feedback="The query exceeded the memory limit.")
    except sqlite3.Error as error:
        if not is_locked(error):
            raise
        report(locked=True)


def _judge(database: Database, query: str | None, wanted: list[Row], ordered: bool) -> str | None:
    """What is wrong with the query, if anything is."""
    if query is None:
        return "The answer holds no SQL query. Give one SELECT statement in a ```sql block."
    try:
        got = database.rows(query)
    except TimeoutError:
        return f"The query exceeded the time limit of {database.timeout:g} s."
    except sqlite3.Error as error:
        if is_locked(error):
            raise
        database.timeout = _HINT_SECONDS
        return Hints(database, query, wanted).for_error(error)
    if difference := _difference(_comparable(got), _comparable(wanted), ordered):
        database.timeout = _HINT_SECONDS
        # The cause goes before the symptom, since a reflector makes its lesson of what is first.
        return " ".join([*Hints(database, query, wanted).for_wrong_rows(), difference])
    return None


def _comparable(rows: list[Row]) -> list[Row]:
    """With floats rounded, since a sum depends on the order of its terms."""
    return [tuple(map(_rounded, row)) for row in rows]


def _rounded(value: object) -> object:
    if isinstance(value, float) and not value.is_integer():
        return float(f"{value:.12g}")
    return value


def _difference(got: list[Row], wanted: list[Row], ordered: bool) -> str | None:
    """How the rows differ, without any of the values that are wanted or their number."""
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
