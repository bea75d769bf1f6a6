"""Looks in the database for what a failed query probably meant."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from itertools import chain, islice

from reflexq.pipelines.checks.sql.sqlite import Database, Row, quoted
from reflexq.pipelines.checks.sql.text import Comparison, comparisons
from reflexq.pipelines.text import shorten

_MISSING = re.compile(r"no such (table|column): (?:.*\.)?(.+)")
_MAX_LITERALS = 5
_MAX_VALUES_SEARCHED = 20_000
_FEW_VALUES = 3

Tables = dict[str, list[str]]


class Hints:
    """Nothing here reads the reference query, and no hint quotes its rows, `secret`."""

    def __init__(self, database: Database, query: str, secret: list[Row]) -> None:
        self._database = database
        self._hidden = {str(value).casefold() for row in secret for value in row}
        self._words = set(re.findall(r"\w+", query.casefold()))
        self._comparisons = list(dict.fromkeys(comparisons(query)))[:_MAX_LITERALS]

    def for_error(self, error: sqlite3.Error) -> str:
        if re.search("not authorized|authorization denied|one statement at a time", str(error)):
            return "The database is read-only. Give one SELECT statement."
        hints = [f"SQLite error: {shorten(str(error), 200)}."]
        if missing := _MISSING.fullmatch(str(error)):
            explain = self._missing_table if missing[1] == "table" else self._missing_column
            hints += _until_timeout(explain(missing[2]))
        return " ".join(hints)

    def for_wrong_rows(self) -> list[str]:
        literals = (hint for one in self._comparisons for hint in self._unmatched(one))
        return _until_timeout(chain(literals, self._other_table() if self._comparisons else ()))

    @cached_property
    def _tables(self) -> Tables:
        return self._database.columns()

    @property
    def _used(self) -> Tables:
        return {name: self._tables[name] for name in self._tables if name.casefold() in self._words}

    def _missing_table(self, name: str) -> Iterator[str]:
        yield _did_you_mean(_near(name, self._tables))
        yield f"Tables: {shorten(', '.join(self._tables), 300)}."

    def _missing_column(self, name: str) -> Iterator[str]:
        for comparison in self._comparisons:
            if comparison.column == name and (holder := self._column_holding(comparison.literal)):
                yield f"Use the column {holder}, which holds '{shorten(comparison.literal, 60)}'."
                yield from self._unmatched(comparison._replace(column=holder))
                return
        if other := list(self._other_table()):
            yield from other
            return
        near = _near_columns(name, self._used) or _near_columns(name, self._tables)
        yield _did_you_mean(near[:3])
        for table, columns in islice(self._used.items(), 3):
            yield f"Columns of {table}: {shorten(', '.join(columns), 300)}."

    def _unmatched(self, comparison: Comparison) -> Iterator[str]:
        name, operator, literal = comparison
        places = [(table, name) for table in self._used if _has(self._used[table], name)]
        if not places or any(self._holds(*place, literal, f"{operator} ?") for place in places):
            return
        stored = [text for place in places for text in self._stored_texts(*place)]
        near = _near(literal.strip("%"), stored)
        shown = self._quotable(near)
        if near and near[0].casefold() == literal.strip("%").casefold():
            yield from _case_hint(stored, is_spelt_out=bool(shown))
        yield f"'{shorten(literal, 60)}' matches no stored value in the column {name}."
        if near:
            yield _did_you_mean(shown)
        elif 0 < len(stored) == len(self._quotable(stored[:_FEW_VALUES])):
            yield f"It holds only {', '.join(self._quotable(stored))}."
        elif holder := self._column_holding(literal):
            yield f"It is in the column {holder}."

    def _other_table(self) -> Iterator[str]:
        """A query of one table may have picked the wrong one of two that fit it."""
        named = {c.casefold() for columns in self._tables.values() for c in columns} & self._words
        fitting = [
            table
            for table, columns in self._tables.items()
            if len(self._used) == 1 and table not in self._used and len(named) > 1
            if all(_has(columns, name) for name in named)
            if all(self._holds(table, one.column, one.literal) for one in self._comparisons)
        ]
        if fitting:
            yield f"Try the table {' or '.join(fitting[:3])}, which has all these columns."

    def _column_holding(self, text: str) -> str | None:
        places = ((table, column) for table, columns in self._used.items() for column in columns)
        return next((column for table, column in places if self._holds(table, column, text)), None)

    def _holds(self, table: str, column: str, text: str, test: str = "= ? COLLATE NOCASE") -> bool:
        query = f"SELECT 1 FROM {quoted(table)} WHERE {quoted(column)} {test}"
        return _has(self._tables[table], column) and bool(self._database.rows(query, text, limit=1))

    def _stored_texts(self, table: str, column: str) -> list[str]:
        name = quoted(column)
        query = f"SELECT DISTINCT {name} FROM {quoted(table)} WHERE length({name}) < 200"
        rows = self._database.rows(query, limit=_MAX_VALUES_SEARCHED)
        return [value for (value,) in rows if isinstance(value, str)]

    def _quotable(self, values: list[str]) -> list[str]:
        return [f"'{shorten(text, 60)}'" for text in values if text.casefold() not in self._hidden]


def _until_timeout(hints: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    with suppress(sqlite3.Error, TimeoutError):
        for hint in filter(None, hints):
            found[hint] = None
    return list(found)


def _has(columns: list[str], name: str) -> bool:
    return name.casefold() in map(str.casefold, columns)


def _near_columns(name: str, tables: Tables) -> list[str]:
    near = _near(name, {column for columns in tables.values() for column in columns})
    return [f"{table}.{column}" for column in near for table in tables if column in tables[table]]


def _case_hint(stored: list[str], *, is_spelt_out: bool) -> Iterator[str]:
    """A rule about the column is worth more to later tasks than one value's spelling."""
    if all(text == text.lower() for text in stored):
        yield "Values are written in lower case."
    elif all(text == text.upper() for text in stored):
        yield "Values are written in upper case."
    elif not is_spelt_out:
        yield "Upper and lower case matter."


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
    return f"Did you mean {' or '.join(options)}?" if options else ""
