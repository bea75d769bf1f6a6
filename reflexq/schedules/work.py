"""Takes firings from due to ended. After a kill at any line, the next pass resumes."""

from contextlib import closing

from redis import RedisError

from reflexq.batch import Batch
from reflexq.batches.options import given_options
from reflexq.batches.submission import submission
from reflexq.files.formats.options import reading_of, without_reading
from reflexq.pipelines.errors import InputError, Interrupted, ReflexqError
from reflexq.pipelines.plugins.decorators import SINKS
from reflexq.pipelines.text import shorten, well_formed
from reflexq.schedules import upkeep
from reflexq.schedules.beat_backend import BeatBackend
from reflexq.schedules.keys import key_of
from reflexq.schedules.lease import Lease
from reflexq.schedules.rows import NewRows, mark_seen, record_submitted_rows
from reflexq.schedules.state import Change, Event, Firing, Notice, Retry, Snapshot
from reflexq.schedules.store import Store
from reflexq.workers.ledger.totals.caveats import passes
from reflexq.workers.ledger.totals.status import BatchStatus

MOST_ATTEMPTS = 8
_OPEN = ("due", "running", "paused")


def is_busy(backend: BeatBackend, firing: Firing) -> bool:
    """Asks the ledger, since its batch may have ended while no beat was there to see it."""
    ledger = backend.ledger
    if firing.retry.trouble or not ledger.fingerprint(firing.id):
        return True
    return ledger.status(firing.id).state not in ("finished", "cancelled")


class FiringPass:
    """One pass over one schedule, under its lease."""

    def __init__(self, backend: BeatBackend, store: Store, lease: Lease) -> None:
        self._backend, self._store, self._lease = backend, store, lease
        snapshot = store.read(lease.name)
        self._definition = snapshot.definition
        self._open = {firing.id: firing for firing in snapshot.state.open}

    def run(self) -> None:
        for firing in list(self._open.values()):
            if not firing.retry.is_due(self._store.now()):
                continue
            if firing.state != "due":
                self._check_batch(firing)
            elif self._may_start(firing):
                self._start(firing)

    def _may_start(self, firing: Firing) -> bool:
        """Even overlapping firings start one by one, or two would take the same rows."""
        overlaps = self._definition.overlap == "allow"
        rivals = (one for one in self._open.values() if one.state == "due" or not overlaps)
        return next(rivals).id == firing.id

    def _start(self, firing: Firing) -> None:
        if self._attach_batch(firing):
            return
        if firing.retry.attempts >= MOST_ATTEMPTS:
            self._fail(firing, firing.retry.trouble or "Beat died each time that it tried.")
            return
        # Counted first, so that a job which kills its process is given up too.
        self._save(firing := firing.replacing(retry=firing.retry.begun()))
        try:
            self._run_job(firing)
        except (Interrupted, RedisError):
            raise
        except Exception as error:  # A source is the user's code.
            firing = self._open[firing.id]
            if self._attach_batch(firing):
                return
            if isinstance(error, InputError) or firing.retry.attempts >= MOST_ATTEMPTS:
                self._fail(firing, _message_of(error))
            else:
                self._save(self._with_backoff(firing, error))

    def _run_job(self, firing: Firing) -> None:
        backend, definition = self._backend, self._definition
        if definition.job == "consolidate":
            self._end(firing, "finished", upkeep.consolidate(backend, definition))
        elif definition.job == "clean_up":
            self._end(firing, "finished", upkeep.clean_up(backend, self._store, definition))
        elif definition.job == "tasks":
            tasks = self._store.tasks(definition.name)
            with submission(backend, tasks, backend.options_of(definition), firing.id) as checked:
                self._save(firing)  # Checking takes time, in which the lease may have been lost.
                checked.start()
            self._attach_batch(firing)
        else:
            self._submit_new_rows(firing)

    def _submit_new_rows(self, firing: Firing) -> None:
        backend, definition = self._backend, self._definition
        options = backend.options_of(definition)
        given = given_options(options, backend.settings)
        with closing(NewRows(self._store, definition, given, reading_of(options))) as rows:
            rows.gather()
            firing = firing.replacing(bad_rows=rows.bad, bad_row_count=rows.bad_count)
            if not rows.total:
                self._end(firing, "empty", f"No new {'valid ' if rows.bad else ''}rows.")
                return
            self._save(firing)
            with submission(backend, rows.tasks(), without_reading(options), firing.id) as checked:
                record_submitted_rows(self._lease, checked.tasks.fingerprint, rows.digests())
                checked.start()
        self._attach_batch(firing)

    def _attach_batch(self, firing: Firing) -> bool:
        """If its batch is sealed, the firing has happened, whichever attempt got that far."""
        ledger = self._backend.ledger
        if not (fingerprint := ledger.fingerprint(firing.id)):
            return False
        mark_seen(self._store, self._lease, fingerprint)
        status = ledger.status(firing.id)
        if status.cause == "request" and not (status.usage.calls or status.in_flight):
            ledger.resume(firing.id, ledger.options(firing.id))  # It was sealed, but not started.
        detail = f"Tasks: {status.total:,}."
        self._save(firing.replacing(state="running", batch=firing.id, detail=detail, retry=Retry()))
        return True

    def _check_batch(self, firing: Firing) -> None:
        if not self._backend.ledger.fingerprint(firing.id):
            self._fail(firing, "Its batch was deleted before the results were delivered.")
            return
        status = self._backend.ledger.status(firing.id)
        # `reflexq up` lifts that pause as it starts.
        is_paused = status.state in ("paused", "waiting") and status.cause != "stopped"
        if status.state in ("finished", "cancelled") and status.settled:
            self._deliver(firing, status)
        elif is_paused and firing.state == "running":
            paused = firing.replacing(state="paused", detail=status.reason or "")
            self._save(paused.replacing(pauses=firing.pauses + 1), "batch.paused", status)
        elif status.state == "running" and firing.state == "paused":
            self._save(firing.replacing(state="running", detail="It was resumed."))

    def _deliver(self, firing: Firing, status: BatchStatus) -> None:
        """Delivery is retried until it works, since the results are paid for."""
        batch, definition = Batch(self._backend, firing.id), self._definition
        counts = {name: getattr(status, name) for name in ("failed", "error", "cancelled")}
        others = (f"{count:,} {name}" for name, count in counts.items() if count)
        detail = ", ".join([passes(status), *others]) + "."
        firing = firing.replacing(detail=detail)
        try:
            if definition.out and not firing.file:
                file = definition.out / f"{firing.id}.jsonl"
                batch.save(file)
                firing = firing.replacing(file=str(file))
            if definition.sink:
                SINKS.require(definition.sink)(batch.iter_results(), status)
        except Exception as error:  # A sink is the user's code.
            event: Event | None = None if firing.retry.trouble else "results.delayed"
            begun = firing.replacing(retry=firing.retry.begun())
            self._save(self._with_backoff(begun, error), event, status)
        else:
            self._save(
                firing.replacing(state=status.state, retry=Retry()), "batch.finished", status
            )

    def _with_backoff(self, firing: Firing, error: Exception) -> Firing:
        return firing.replacing(retry=firing.retry.failed(_message_of(error), self._store.now()))

    def _fail(self, firing: Firing, trouble: str) -> None:
        self._end(firing, "failed", trouble, "slot.failed")

    def _end(self, firing: Firing, state: str, detail: str, event: Event | None = None) -> None:
        if firing.state == "due":
            self._lease.write("UNLINK", key_of(self._lease.name, "taking"))
        self._save(firing.replacing(state=state, detail=detail, retry=Retry()), event)

    def _save(
        self, firing: Firing, event: Event | None = None, status: BatchStatus | None = None
    ) -> None:
        name, ended = self._lease.name, [] if firing.state in _OPEN else [firing]
        notices = [Notice.of(event, name, firing, status)] if event else []

        def replace(snapshot: Snapshot) -> Change | None:
            if all(one.id != firing.id for one in snapshot.state.open):
                raise Interrupted
            firings = (firing if one.id == firing.id else one for one in snapshot.state.open)
            state = snapshot.state.replacing(open=[one for one in firings if one.state in _OPEN])
            return Change(state, ended, notices)

        state = self._store.change(name, replace, self._lease).state
        self._open = {one.id: one for one in state.open}


def _message_of(error: Exception) -> str:
    kind = "" if isinstance(error, ReflexqError) else f"{type(error).__name__}: "
    return shorten(well_formed(f"{kind}{error}"), 1000)
