"""Where the `sql` check and tool send a query: a SQLite file, or a connection with a name."""

import os
import sqlite3
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import field_validator, model_validator

from reflexq.pipelines.checks.base import Seconds
from reflexq.pipelines.checks.sql.postgres import try_on_postgres
from reflexq.pipelines.checks.sql.rows import QueryResult
from reflexq.pipelines.checks.sql.sqlite import BadReference, Database
from reflexq.pipelines.components.attachments import MAX_BYTES, Attachment
from reflexq.pipelines.components.registry import Component, Registry
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import InputError, TaskFault, Unavailable
from reflexq.pipelines.sandbox.limits import Limits
from reflexq.pipelines.sandbox.runner import run_limited

_HARNESS = "reflexq.pipelines.checks.sql.harness:run"
_SORTING_DISK_MB = 1024


class Connection(NamedTuple):
    sqlite: str | None
    postgres_env: str | None
    """The environment variable that holds the database's URL."""
    max_concurrent: int


CONNECTIONS: Registry[Connection] = Registry("connection")


class SqlSource(Component):
    database: str | None = None
    connection: str | None = None
    timeout: Seconds = 5

    @field_validator("database", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> object:
        return str(path) if isinstance(path, Path) else path

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.database is None) == (self.connection is None):
            raise ValueError(
                'give either "database", a SQLite file, or the name of a "connection".'
            )
        return self

    def prepare(self, folder: Path | None, reference: str | None = None) -> Self:
        if self.database is None:
            CONNECTIONS.find(self.connection)
            return self
        path = _locate(self.database, folder)
        _require_runnable(path, os.stat(path).st_mtime_ns, reference, self.timeout)
        return self.model_copy(update={"database": path})

    def attachments(self) -> list[Attachment]:
        return [Attachment(self.database, _snapshot)] if self.database else []

    def try_query(self, reply: str, reference: str | None, context: Context) -> QueryResult:
        if self.connection is None:
            path = context.host.locate(str(self.database))
            return _try_on_sqlite(path, reply, reference, self.timeout)
        named = CONNECTIONS.require(self.connection)
        longest = 2 * self.timeout + 30
        release = context.host.take_slot(
            f"connection:{self.connection}", named.max_concurrent, longest
        )
        try:
            if named.postgres_env:
                return try_on_postgres(
                    self.connection, named.postgres_env, reply, reference, self.timeout
                )
            return _try_on_sqlite(str(named.sqlite), reply, reference, self.timeout)
        finally:
            release()


def _try_on_sqlite(path: str, reply: str, reference: str | None, timeout: float) -> QueryResult:
    arguments = {"reply": reply, "path": path, "reference": reference, "timeout": timeout}
    # Each query has its own deadline. This limit is for one that cannot be interrupted.
    limits = Limits(cpu_seconds=2 * timeout + 3, disk_mb=_SORTING_DISK_MB)
    outcome = run_limited(_HARNESS, arguments, limits)
    reported, ending = outcome.latest(), outcome.stopped or "could not be run"
    if "locked" in reported:
        raise Unavailable(f'The database "{path}" is locked by a writer.')
    if "reference_ran" not in reported:
        raise TaskFault(f"sql check: {reported.get('fault', f'the reference query {ending}.')}")
    return QueryResult(
        reported.get("query"),
        reported.get("feedback", f"The query {ending}."),
        reported.get("table", ""),
    )


def _snapshot(path: Path) -> dict[str, bytes] | None:
    """Copies a database with SQLite's backup API, which includes its write-ahead log."""
    if path.stat().st_size > MAX_BYTES:
        return None
    with (
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as source,
        closing(sqlite3.connect(":memory:")) as copy,
    ):
        source.backup(copy)
        image = copy.serialize()
    # These two bytes of the header turn the write-ahead log off, so the copy opens read-only.
    return {"": image[:18] + b"\1\1" + image[20:]}


def _locate(database: str, folder: Path | None) -> str:
    folders = [str(folder), os.curdir] if folder else [os.curdir]
    given = os.path.expanduser(database)
    places = list(dict.fromkeys(os.path.abspath(os.path.join(one, given)) for one in folders))
    for place in places:
        if os.path.isfile(place):
            return place
    raise InputError(
        f'the database "{database}" was not found at {" or ".join(places)}. '
        "Give the path of a SQLite file."
    )


@lru_cache(maxsize=4096)
def _require_runnable(path: str, modified: int, reference: str | None, timeout: float) -> None:
    """`modified` is there to renew the cache when the file changes."""
    try:
        with closing(Database(path, timeout)) as database:
            database.reference_rows(reference or "SELECT 1")
    except BadReference as fault:
        raise InputError(str(fault)) from None
    except sqlite3.Error as error:
        raise InputError(f'"{path}" cannot be read: {error}. Let its writer finish.') from None
