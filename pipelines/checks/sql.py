"""The `sql` check: the query runs read-only and returns the reference query's rows."""

import os
import sqlite3
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, Self

from pydantic import field_validator

from reflexq.pipelines.checks.base import Check, CheckContext, Seconds, failed, passed
from reflexq.pipelines.checks.sql_database import BadReference, Database
from reflexq.pipelines.errors import InputError, TaskFault, Unavailable
from reflexq.pipelines.sandbox import Limits, run_limited
from reflexq.pipelines.task import Task, Verdict

_HARNESS = "reflexq.pipelines.checks.sql_harness:run"
_SORTING_DISK_MB = 1024


class SqlCheck(Check):
    uses_reference: ClassVar[bool] = True

    database: str
    reference: str
    timeout: Seconds = 5

    @field_validator("database", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> object:
        return str(path) if isinstance(path, Path) else path

    def prepare(self, folder: Path | None) -> Self:
        path = _locate(self.database, folder)
        _require_runnable(path, os.stat(path).st_mtime_ns, self.reference, self.timeout)
        return self.model_copy(update={"database": path})

    def run(self, task: Task, answer: str, context: CheckContext) -> Verdict:
        arguments = {
            "reply": answer,
            "path": self.database,
            "reference": self.reference,
            "timeout": self.timeout,
        }
        # Each of the two queries keeps its own deadline. This is for one that cannot.
        limits = Limits(cpu_seconds=2 * self.timeout + 3, disk_mb=_SORTING_DISK_MB)
        outcome = run_limited(_HARNESS, arguments, limits)
        said, ending = outcome.latest(), outcome.stopped or "could not be run"
        if "locked" in said:
            raise Unavailable(f'The database "{self.database}" is locked by a writer.')
        if "reference_ran" not in said:
            raise TaskFault(f"sql check: {said.get('fault', f'the reference query {ending}.')}")
        feedback = said.get("feedback", f"The query {ending}.")
        return failed(feedback, said.get("query")) if feedback else passed(said["query"])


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
def _require_runnable(path: str, modified: int, reference: str, timeout: float) -> None:
    """`modified` is there to renew the cache when the file changes."""
    try:
        with closing(Database(path, timeout)) as database:
            database.reference_rows(reference)
    except BadReference as fault:
        raise InputError(str(fault)) from None
    except sqlite3.Error as error:
        raise InputError(f'"{path}" cannot be read: {error}. Let its writer finish.') from None
