"""The handle on a submitted batch."""

import time
from collections.abc import Iterator
from typing import Any

from reflexq.backend import Backend
from reflexq.batch_options import for_resumed_batch, given_options
from reflexq.pipelines.errors import ReflexqError
from reflexq.pipelines.records import Result
from reflexq.workers.status import BatchStatus

_PAGE = 500
_POLL_SECONDS = 0.05


class BatchPaused(ReflexqError):
    """No more results will come until the batch is resumed. `status.reason` says why."""

    def __init__(self, status: BatchStatus) -> None:
        super().__init__(f'Batch "{status.id}" is paused. {status.reason}')
        self.status = status


class Batch:
    """Get one from `Client.submit` or `Client.batch`. All its state is in the ledger."""

    def __init__(self, backend: Backend, batch_id: str) -> None:
        self.id = batch_id
        self._backend = backend

    def __repr__(self) -> str:
        return f"Batch({self.id!r})"

    def status(self) -> BatchStatus:
        return self._backend.ledger.status(self.id)

    def wait(self, timeout: float | None = None) -> BatchStatus:
        """Block until the batch has finished, paused or been cancelled.

        After `timeout` seconds, raises `TimeoutError` and leaves the batch running.
        """
        return next(status for status in self._watch(timeout) if status.settled)

    def as_completed(self, timeout: float | None = None) -> Iterator[Result]:
        """Yield each task's result once, as it ends, starting with those that already have.

        Raises `BatchPaused` if the batch pauses, and `TimeoutError` as `wait` does.
        """
        ledger, seen = self._backend.ledger, 0
        for status in self._watch(timeout):
            while rows := ledger.finished_rows(self.id, seen, _PAGE):
                seen += len(rows)
                yield from ledger.results(self.id, rows)
            if status.settled:
                break
        if status.state == "paused":
            raise BatchPaused(status)
        if status.state == "cancelled":
            yield from (result for result in self.iter_results() if result.status == "cancelled")

    def results(self) -> list[Result]:
        """One result for each task, in input order, as things stand. It does not wait."""
        return list(self.iter_results())

    def iter_results(self) -> Iterator[Result]:
        """`results`, a few at a time, for batches that are too large to hold."""
        rows = range(self.status().total)
        for start in rows[::_PAGE]:
            yield from self._backend.ledger.results(self.id, rows[start : start + _PAGE])

    def result(self, task_id: str | int) -> Result:
        ledger = self._backend.ledger
        return ledger.results(self.id, [ledger.row_of(self.id, str(task_id))])[0]

    def cancel(self) -> None:
        """Stop for good. Finished tasks keep their results, and the rest become `cancelled`."""
        self._backend.ledger.cancel(self.id)

    def pause(self) -> None:
        """Start no more steps. Those under way finish and are kept."""
        self._backend.ledger.pause(self.id, "It was paused on request.", "request")

    def resume(self, **options: Any) -> None:
        """Go on after a pause, with a higher `max_batch_tokens` if that was the cause."""
        backend, status = self._backend, self.status()
        given = given_options(options, backend.settings)
        resumed = for_resumed_batch(backend.ledger.options(self.id), given, status)
        if status.state in ("running", "paused"):
            backend.prepare(resumed)
            backend.serve(self.id, resumed, given.base_url)
            backend.ledger.resume(self.id, resumed)

    def _watch(self, timeout: float | None) -> Iterator[BatchStatus]:
        deadline = None if timeout is None else time.monotonic() + timeout
        if self.status().state == "running":
            # A client that has reattached may be the only one left to keep the workers going.
            self._backend.serve(self.id, self._backend.ledger.options(self.id), None)
        while True:
            yield (status := self.status())
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(
                    f'Batch "{self.id}" has finished {status.done} of {status.total} tasks.'
                )
            time.sleep(_POLL_SECONDS)


def find_batch(backend: Backend, batch_id: str) -> Batch:
    """Raises `InputError` if there is no such batch."""
    return Batch(backend, backend.ledger.status(batch_id).id)
