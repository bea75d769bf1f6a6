"""Archives and deletes a batch that has ended."""

from pathlib import Path
from typing import Any

from reflexq.archive_file import write_archive
from reflexq.backend import Backend
from reflexq.memory.store import LessonStore
from reflexq.memory.withdrawal import withdraw_batch
from reflexq.pipelines.errors import InputError
from reflexq.workers.connection import run_script
from reflexq.workers.ledger import batch_key


def put_away(
    backend: Backend, batch: str, *, archive: Path | None, delete: bool, lessons: bool = False
) -> None:
    redis: Any = backend.redis
    ended, status = redis.hget(batch_key(batch), "ended"), backend.ledger.status(batch)
    if not (ended and status.ended):
        raise InputError(f'Batch "{batch}" is {status.state}. Let it finish, or cancel it first.')
    if status.in_flight:
        raise InputError(f'Batch "{batch}" still has steps under way. Try again in a moment.')
    if archive:
        write_archive(redis, batch, ended, archive)
    # The lessons go first, so that a deletion which is interrupted can be asked for again.
    if delete and lessons:
        withdraw_batch(LessonStore(redis, status.namespace), batch)
    if delete and not run_script(redis, "delete", batch, ended):
        raise InputError(f'Batch "{batch}" has just been reopened, and was not deleted.')
