"""The jobs that submit no batch. Each is safe to repeat, and returns what it did in words."""

import threading
from datetime import timedelta

from reflexq.batches import archives
from reflexq.namespace import Memory
from reflexq.schedules.beat_backend import BeatBackend
from reflexq.schedules.definition import Definition
from reflexq.schedules.state import as_time
from reflexq.schedules.store import Store

# Two schedules that clean up would otherwise both delete the same batches.
_cleaning = threading.Lock()


def consolidate(backend: BeatBackend, definition: Definition) -> str:
    memory = Memory(backend, definition.options["namespace"])
    principles = memory.consolidate(**backend.options_of(definition))
    return f"New principles: {len(principles):,}."


def clean_up(backend: BeatBackend, store: Store, definition: Definition) -> str:
    with _cleaning:
        age = max([timedelta(seconds=definition.older_than), *_undelivered_ages(backend, store)])
        gone = archives.clean_up(backend, age, definition.archive_to, definition.with_lessons)
    return f"Batches {'archived and ' if definition.archive_to else ''}deleted: {len(gone):,}."


def _undelivered_ages(backend: BeatBackend, store: Store) -> list[timedelta]:
    """A batch must outlive the delivery of its results. The margin is for clocks that differ."""
    ledger, later = backend.ledger, as_time(store.now()) + timedelta(minutes=5)
    ids = [firing.id for snapshot in store.all() for firing in snapshot.state.open]
    statuses = [ledger.status(batch) for batch in ids if ledger.fingerprint(batch)]
    return [later - status.ended for status in statuses if status.ended]
