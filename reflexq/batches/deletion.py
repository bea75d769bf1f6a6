"""Archives and deletes a batch that has ended, and deletes lessons. What is deleted is gone."""

import logging
from collections.abc import Callable
from pathlib import Path

from reflexq.backend import Backend
from reflexq.batches.archive_file import write_archive
from reflexq.batches.erasure import erase_files, erase_logs, erase_quotations, rewrite_redis_files
from reflexq.memory.evidence.withdrawal import Withdrawal
from reflexq.memory.lesson import Lesson
from reflexq.memory.store.lessons import LessonStore, namespaces
from reflexq.pipelines.errors import InputError, ReflexqError
from reflexq.stack.damage import damaged_folder
from reflexq.workers.ledger.batches.ledger import Ending
from reflexq.workers.steps.corrections import teach_corrections

log = logging.getLogger(__name__)

Spare = Callable[[str], bool]
"""Whether a batch is still needed. It is asked again at the last moment, as that can change."""


def archive_or_delete(
    backend: Backend,
    archives: dict[str, Path | None],
    *,
    delete: bool,
    lessons: bool = False,
    spare: Spare = lambda _: False,
) -> None:
    """`archives` maps each batch to its archive file, or None. Redis's files are rewritten once."""
    try:
        for batch, archive in archives.items():
            ended = _ending(backend, batch)
            teach_corrections(backend.redis)
            if archive:
                write_archive(backend.redis, batch, ended, archive)
            if delete and not spare(batch):
                _delete(backend, batch, ended, lessons)
    finally:
        if delete and archives:
            erase_from_disk(backend, lessons)


def delete_lesson(backend: Backend, store: LessonStore, lesson: Lesson) -> None:
    store.decide(lesson, "candidate")  # A retired lesson could not be learnt again.
    for source in store.some_sources(lesson.id, 1) if lesson.kind == "example" else ():
        store.track_record.drop_outcomes(source.task)
    withdraw_and_erase(backend, Withdrawal.of_lesson(store, lesson))
    erase_from_disk(backend, lessons=True)


def finish_interrupted(backend: Backend, store: LessonStore) -> None:
    """Erases the quotations of lessons whose deletion was killed after it had withdrawn them."""
    if store.deletions.unerased():
        withdraw_and_erase(backend, Withdrawal(store, {}))
        erase_from_disk(backend, lessons=True)


def erase_from_disk(backend: Backend, lessons: bool) -> None:
    rewrite_redis_files(backend.redis)
    if lessons and backend.is_local:
        # The first release kept texts in Chroma, whose folder is emptied as it next starts.
        backend.chroma_url()
    if any((copies := damaged_folder(backend.settings)).glob("*")):
        log.warning("The text may still be in the copies of damaged files in %s.", copies)


def _ending(backend: Backend, batch: str) -> Ending:
    ended, status = backend.ledger.ending(batch), backend.ledger.status(batch)
    if not (ended.time and status.ended):
        raise InputError(f'Batch "{batch}" is {status.state}. Let it finish, or cancel it first.')
    if status.needs_workers:
        raise InputError(
            f'Batch "{batch}" is still cancelling a wave. `reflexq cancel {batch}` waits for that.'
        )
    for wave in status.waves:
        log.warning("The wave %s and its files are still at the provider.", wave.id or "being sent")
    if status.in_flight:
        raise InputError(f'Batch "{batch}" still has steps under way. Try again in a moment.')
    return ended


def _delete(backend: Backend, batch: str, ended: Ending, lessons: bool) -> None:
    """The batch itself goes last, so that an interrupted deletion can be asked for again."""
    redis, options = backend.redis, backend.ledger.options(batch)
    for namespace in {options.namespace, *namespaces(redis)}:
        store = LessonStore(redis, namespace)
        # A batch that was resumed at another endpoint has written to more than its own namespace.
        if namespace != options.namespace and not store.deletions.has_texts_from(batch):
            continue
        if lessons:
            withdraw_and_erase(backend, Withdrawal.of_batch(store, batch))
        finish_interrupted(backend, store)
        store.vectors.drop_recent()
        store.deletions.drop_digests(batch)
    erase_files(redis, backend.settings.files, batch)
    erase_logs(backend.settings.home / "logs", batch)
    if not backend.ledger.delete(batch, ended):
        raise InputError(
            f'Batch "{batch}" has just been reopened or corrected, and was not deleted.'
        )


def withdraw_and_erase(backend: Backend, withdrawal: Withdrawal) -> None:
    store = withdrawal.store
    if not (withdrawal.sources or withdrawal.earlier or store.deletions.unerased()):
        return
    lost = withdrawal.texts_lost()
    with store.deletions.erasing(lost.texts):
        # Withdraw first: a trial that began earlier then stores no prompt text when it commits.
        withdrawal.carry_out()
        erase_quotations(backend.redis, store.namespace, lost)
        try:
            backend.index.purge(store)
        except ReflexqError as error:
            log.warning("Its vectors stay in Chroma until the index is next updated. %s", error)
