"""Keeps the references of labelled rows as examples, without running the rows."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice

from reflexq.backend import Backend
from reflexq.batches.spool import Spool
from reflexq.files.formats.options import Reading
from reflexq.files.tasks.reader import Tasks
from reflexq.memory.evidence.choices import Tally, tally_field
from reflexq.memory.learning import share_reference, teachable_answer
from reflexq.memory.store.lessons import LessonStore
from reflexq.pipelines.errors import InputError, Unavailable
from reflexq.pipelines.options import Options
from reflexq.workers.ledger.admission.headroom import require_room

log = logging.getLogger(__name__)

Progress = Callable[[int, int], object]
"""Is told how many rows are done, and how many there are."""

_PAGE = 64
_NO_REFERENCE = (
    "No row has a reference to teach. Name the column of answers with --column expected=NAME. "
    "A hidden check, and a task with images or tools, teach nothing."
)


@contextmanager
def references_in(rows: Tasks, options: Options, reading: Reading) -> Iterator[Spool]:
    """The rows, once all are valid and at least one has a reference."""
    try:
        with closing(Spool(rows, options, reading=reading, needs_check=False)) as spool:
            if not any(teachable_answer(options.completed(task)) for task in spool.tasks()):
                raise InputError(_NO_REFERENCE)
            yield spool
    except InputError as error:
        raise InputError(f"{error}\nNothing was taught.") from None


def teach(
    backend: Backend, store: LessonStore, rows: Spool, options: Options, progress: Progress
) -> int:
    """Indexes the examples as it goes, so that the next batch need not wait for that."""
    require_room(backend.redis, rows.size)
    store.preambles.learn(rows.some_prompts())
    # What was measured of other examples must not keep these from being shown.
    store.track_record.clear_tallies([tally_field("examples", name) for name in Tally.model_fields])
    tasks, done, kept, indexes = map(options.completed, rows.tasks()), 0, 0, True
    progress(done, rows.total)
    while page := list(islice(tasks, _PAGE)):
        done, kept = done + len(page), kept + sum(share_reference(store, task) for task in page)
        indexes = indexes and _index(backend, store)
        progress(done, rows.total)
    store.record_teaching()
    if skipped := done - kept:
        log.warning("%s of the %s rows had no reference to teach.", f"{skipped:,}", f"{done:,}")
    return kept


def _index(backend: Backend, store: LessonStore) -> bool:
    try:
        backend.index.refresh(store)
    except Unavailable as error:
        log.warning("The examples are kept, and will be indexed when a batch needs them. %s", error)
        return False
    return True
