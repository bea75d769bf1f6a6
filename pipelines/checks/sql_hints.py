"""Looks in the database for what a failed query probably meant."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice

from reflexq.pipelines.checks.sql_database import Database, Row, quoted
from reflexq.pipelines.checks.sql_text import Comparison, comparisons
from reflexq.pipelines.text import shorten

_MISSING = re.compile(r"no such (table|column): (?:.*\.)?(.+)")
_MAX_LITERALS = 5
_MAX_VALUES_SEARCHED = 20_000


def explain_error(database: Database, query: str, error: sqlite3.Error) -> str:
    if re.search("not authorized|authorization denied|one statement at a time", str(error)):
        return "The database is read-only. Give one SELECT statement."
    explanation = f"SQLite error: {shorten(str(error), 200)}."
    if missing := _MISSING.fullmatch(str(error)):
        with suppress(sqlite3.Error, TimeoutError):
            explanation += _near_names(database.columns(), query, missing[1], missing[2])
    return explanation


def unmatched_literals(database: Database, query: str, secret: list[Row]) -> list[str]:
    """A hint for each quoted text that its column does not hold. No hint quotes `secret`."""
    hidden = {str(value).casefold() for row in secret for value in row}
    hints: list[str] = []
    with suppress(sqlite3.Error, TimeoutError):
        read = set(database.tables_read)
        tables = {name: columns for name, columns in database.columns().items() if name in read}
        for comparison in list(dict.fromkeys(comparisons(query)))[:_MAX_LITERALS]:
            hints += _literal_hint(database, tables, comparison, hidden)
    return list(dict.fromkeys(hints))


def _near_names(tables: dict[str, list[str]], query: str, kind: str, name: str) -> str:
    if kind == "table":
        return f"{_did_you_mean(_near(name, tables))} Tables: {shorten(', '.join(tables), 300)}."
    words = set(re.findall(r"\w+", query.casefold()))
    used = {table: columns for table, columns in tables.items() if table.casefold() in words}
    near = _near_columns(name, used) or _near_columns(name, tables)
    listed = [f" Columns of {table}: {shorten(', '.join(used[table]), 300)}." for table in used]
    return _did_you_mean(near[:3]) + "".join(listed[:3])


def _near_columns(name: str, tables: dict[str, list[str]]) -> list[str]:
    near = _near(name, {column for columns in tables.values() for column in columns})
    return [f"{table}.{column}" for column in near for table in tables if column in tables[table]]


def _literal_hint(
    database: Database, tables: dict[str, list[str]], comparison: Comparison, hidden: set[str]
) -> Iterator[str]:
    name, operator, literal = comparison
    places = [
        (quoted(table), quoted(column))
        for table, columns in tables.items()
        for column in columns
        if column.casefold() == name.casefold()
    ]
    if not places or any(
        database.rows(f"SELECT 1 FROM {table} WHERE {column} {operator} ?", literal, limit=1)
        for table, column in places
    ):
        return
    stored = list(_stored_texts(database, places))
    near = _near(literal.strip("%"), stored)
    shown = [f"'{shorten(value, 60)}'" for value in near if value.casefold() not in hidden]
    hint = f"'{shorten(literal, 60)}' matches no stored value in the column {name}."
    if near and near[0].casefold() == literal.strip("%").casefold():
        yield from _case_hint(stored, is_spelt_out=bool(shown))
    yield hint + _did_you_mean(shown)
    if not near and (homes := list(islice(_columns_holding(database, literal.strip("%")), 3))):
        yield f"It is found in {', '.join(homes)}."


def _case_hint(stored: list[str], *, is_spelt_out: bool) -> Iterator[str]:
    """A rule about the column is worth more to later tasks than one value's spelling."""
    if all(text == text.lower() for text in stored):
        yield "Values are written in lower case."
    elif all(text == text.upper() for text in stored):
        yield "Values are written in upper case."
    elif not is_spelt_out:
        yield "Upper and lower case matter."


def _columns_holding(database: Database, text: str) -> Iterator[str]:
    with suppress(TimeoutError):
        for table, columns in database.columns().items():
            for column in columns:
                query = f"SELECT 1 FROM {quoted(table)} WHERE {quoted(column)} = ? COLLATE NOCASE"
                if database.rows(query, text, limit=1):
                    yield f"{table}.{column}"


def _stored_texts(database: Database, places: list[tuple[str, str]]) -> Iterator[str]:
    for table, column in places:
        query = f"SELECT DISTINCT {column} FROM {table} WHERE length({column}) < 200"
        rows = database.rows(query, limit=_MAX_VALUES_SEARCHED)
        yield from (value for (value,) in rows if isinstance(value, str))


def _near(word: str, known: Iterable[str]) -> list[str]:
    """The same word in another case, or else a few that resemble it or overlap it."""
    word, spellings = word.casefold().strip(), {text.casefold(): text for text in sorted(known)}
    if word in spellings:
        return [spellings[word]]
    overlapping = [
        text
        for text in spellings
        if min(len(text), len(word)) > 2 and (word in text or text in word)
    ]
    near = get_close_matches(word[:200], spellings, cutoff=0.7) + overlapping
    return [spellings[text] for text in dict.fromkeys(near)][:3]


def _did_you_mean(options: list[str]) -> str:
    return f" Did you mean {' or '.join(options)}?" if options else ""
