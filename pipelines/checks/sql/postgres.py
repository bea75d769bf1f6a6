"""Runs queries on PostgreSQL, in a transaction that can only read and is never committed."""

from contextlib import closing
from decimal import Decimal
from typing import Any

from reflexq.pipelines.checks.sql.rows import NO_QUERY, QueryResult, as_table, difference
from reflexq.pipelines.checks.sql.sqlite import MAX_ROWS, Row
from reflexq.pipelines.checks.sql.text import extract_query, is_ordered
from reflexq.pipelines.components.remote import secret
from reflexq.pipelines.errors import Blocked, TaskFault, Unavailable
from reflexq.pipelines.text import shorten

_CONNECTING_SECONDS = 10
# SQLSTATE's classes for a lost connection, a full server and a shutdown.
_OUTAGES = ("08", "53300", "57P")
_CANCELLED = "57014"


class _QueryFailed(Exception):
    """The message is feedback."""


def try_on_postgres(
    name: str, variable: str, reply: str, reference: str | None, timeout: float
) -> QueryResult:
    with closing(_connect(name, variable)) as connection:
        try:
            wanted = _fetch(name, connection, reference, timeout)[1] if reference else []
        except _QueryFailed as error:
            raise TaskFault(f"sql check: the reference query does not run. {error}") from None
        if len(wanted) > MAX_ROWS:
            raise TaskFault(f"sql check: the reference query returns over {MAX_ROWS:,} rows.")
        if (query := extract_query(reply)) is None:
            return QueryResult(None, NO_QUERY)
        try:
            columns, got = _fetch(name, connection, query, timeout)
        except _QueryFailed as error:
            return QueryResult(query, str(error))
    if reference:
        return QueryResult(query, difference(got, wanted, is_ordered(reference)))
    return QueryResult(query, None, as_table(columns, got))


def _connect(name: str, variable: str) -> Any:
    try:
        import psycopg
    except ImportError:
        raise Blocked(
            "PostgreSQL needs a driver on the workers: pip install 'psycopg[binary]'"
        ) from None
    try:
        connection = psycopg.connect(secret(variable), connect_timeout=_CONNECTING_SECONDS)
    except psycopg.ProgrammingError:
        # The driver's message would quote the URL, password and all.
        raise Blocked(f"{variable} is not a PostgreSQL URL.") from None
    except psycopg.OperationalError as error:
        cause = shorten(str(error).partition("\n")[0], 300)
        raise Unavailable(f'Cannot use the connection "{name}": {cause}') from None
    connection.read_only = True
    return connection


def _fetch(name: str, connection: Any, query: str, timeout: float) -> tuple[list[str], list[Row]]:
    import psycopg

    try:
        with connection.transaction(force_rollback=True):
            connection.execute(f"SET LOCAL statement_timeout = {max(1, round(timeout * 1000))}")
            # A named cursor takes only one query, and sends only the rows that are asked for.
            with connection.cursor(name="reflexq") as cursor:
                rows = cursor.execute(query.replace("\0", "")).fetchmany(MAX_ROWS + 1)
                columns = [column.name for column in cursor.description or ()]
    except psycopg.Error as error:
        if connection.broken or (error.sqlstate or "").startswith(_OUTAGES):
            raise Unavailable(f'The connection "{name}" was lost.') from None
        if error.sqlstate == _CANCELLED:
            raise _QueryFailed(f"The query exceeded the time limit of {timeout:g} s.") from None
        said = shorten(error.diag.message_primary or str(error), 300)
        raise _QueryFailed(
            f"PostgreSQL error: {said}. {error.diag.message_hint or ''}".strip()
        ) from None
    return columns, [tuple(map(_plain, row)) for row in rows]


def _plain(value: object) -> object:
    """Rows are compared as sets, and a numeric should equal the same float."""
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return str(value) if isinstance(value, list | dict) else value
