"""A SQLite file that can only be read, and only for so long."""

import sqlite3
import time
from pathlib import Path

Row = tuple[object, ...]

MAX_ROWS = 100_000

_STEPS_BETWEEN_DEADLINE_CHECKS = 10_000
_LOCK_WAIT_SECONDS = 2
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
# Virtual tables ask these as they open.
_HARMLESS_PRAGMAS = {"data_version", "table_info", "table_xinfo"}


class BadReference(Exception):
    """The database or the reference query is at fault, whatever the answer."""


class Database:
    def __init__(self, path: str, timeout: float) -> None:
        self.timeout = timeout
        self.last_columns: list[str] = []
        self._deadline = 0.0
        try:
            address = f"{Path(path).absolute().as_uri()}?mode=ro"
            self._connection = sqlite3.connect(
                address, uri=True, timeout=_LOCK_WAIT_SECONDS, cached_statements=0
            )
            self._connection.execute("PRAGMA query_only = ON")
            self._connection.execute("SELECT count(*) FROM sqlite_master")
        except sqlite3.Error as error:
            if is_locked(error):
                raise
            raise BadReference(f'"{path}" cannot be read as a SQLite database: {error}.') from None
        self._connection.text_factory = lambda text: text.decode(errors="replace")
        self._connection.set_authorizer(self._authorize)
        self._connection.set_progress_handler(self._is_late, _STEPS_BETWEEN_DEADLINE_CHECKS)

    def close(self) -> None:
        self._connection.close()

    def rows(self, query: str, *parameters: object, limit: int = MAX_ROWS + 1) -> list[Row]:
        """The first rows. Raises `TimeoutError`, or `sqlite3.Error` for an invalid query."""
        self._deadline = time.thread_time() + self.timeout
        try:
            cursor = self._connection.execute(query, parameters)
            if cursor.description is None:
                raise sqlite3.ProgrammingError("it is not a query")
            self.last_columns = [column[0] for column in cursor.description]
            return cursor.fetchmany(limit)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                raise TimeoutError from None
            raise

    def reference_rows(self, reference: str) -> list[Row]:
        try:
            rows = self.rows(reference)
        except TimeoutError:
            late = f'the reference query takes over {self.timeout:g} s. Raise "timeout".'
            raise BadReference(late) from None
        except sqlite3.Error as error:
            if is_locked(error):
                raise
            raise BadReference(f"the reference query does not run: {error}.") from None
        if len(rows) > MAX_ROWS:
            raise BadReference(f"the reference query returns over {MAX_ROWS:,} rows. Narrow it.")
        return rows

    def columns(self) -> dict[str, list[str]]:
        """The columns of each table and view."""
        found = self.rows(
            "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
            "AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
        )
        names = [str(name) for (name,) in found]
        return {
            name: [str(row[1]) for row in self.rows(f"PRAGMA table_info({quoted(name)})")]
            for name in names
        }

    def _is_late(self) -> bool:
        return time.thread_time() > self._deadline

    def _authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        allowed = (
            action in _READING
            or (action == sqlite3.SQLITE_FUNCTION and second not in _UNSAFE_FUNCTIONS)
            or (action == sqlite3.SQLITE_PRAGMA and first in _HARMLESS_PRAGMAS)
            # SQLite asks this when it first opens json_each and the like. It writes nothing.
            or (action == sqlite3.SQLITE_UPDATE and first == "sqlite_master")
        )
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def is_locked(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
