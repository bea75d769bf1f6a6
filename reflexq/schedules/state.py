"""What changes as a schedule runs: its next slot, its firings and its unsent webhook notices."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self

from pydantic import Field

from reflexq.pipelines.records import Record
from reflexq.schedules.definition import Definition
from reflexq.workers.ledger.totals.status import BatchStatus

Event = Literal["batch.finished", "batch.paused", "results.delayed", "slot.missed", "slot.failed"]

_LONGEST_WAIT_SECONDS = 300


class Retry(Record):
    """Work that has not succeeded yet. The waits double, up to five minutes."""

    attempts: int = 0
    at: int = 0
    trouble: str | None = None

    def is_due(self, now: int) -> bool:
        """A wait that looks longer than any we set means that the clock was set back."""
        return not 0 < self.at - now <= _LONGEST_WAIT_SECONDS

    def begun(self) -> Self:
        return self.replacing(attempts=self.attempts + 1)

    def failed(self, trouble: str, now: int) -> Self:
        wait = min(_LONGEST_WAIT_SECONDS, 2 ** min(self.attempts, 10))
        return self.replacing(at=now + wait, trouble=trouble)


class Firing(Record):
    """What came of one slot, of a range of missed slots, or of one `run_now`."""

    id: str
    """Also the id of its batch, if it gets one."""
    slot: datetime
    manual: bool = False
    state: Literal[
        "due", "running", "paused", "finished", "cancelled", "empty", "failed", "missed", "skipped"
    ] = "due"
    detail: str = ""
    batch: str | None = None
    file: str | None = None
    """Where its results were written."""
    bad_rows: list[str] = Field(default_factory=list)
    """The first few, each with its place and its fault."""
    bad_row_count: int = 0
    pauses: int = 0
    retry: Retry = Retry()


class Notice(Record):
    """The body of one request to a webhook."""

    id: str
    event: Event
    schedule: str
    text: str
    firing: Firing
    batch: BatchStatus | None = None

    @classmethod
    def of(cls, event: Event, name: str, firing: Firing, batch: BatchStatus | None = None) -> Self:
        number = f":{firing.pauses}" if event == "batch.paused" else ""
        what = firing.retry.trouble if event == "results.delayed" else firing.detail
        return cls(
            id=f"{firing.id}:{event}{number}",
            event=event,
            schedule=name,
            text=f"{firing.id}, {event}: {what}",
            firing=firing,
            batch=batch,
        )


class State(Record):
    paused: bool = False
    next: int
    since: int
    """When `next` was worked out. A clock that shows less has been set back."""
    spent: list[tuple[int, int]] = Field(default_factory=list)
    """The first and last slot of each range of slots that have already fired or been skipped."""
    open: list[Firing] = Field(default_factory=list)
    """Oldest first."""
    webhook: Retry = Retry()


class Snapshot(NamedTuple):
    definition: Definition
    state: State
    now: int
    """By Redis's clock."""
    notices: int = 0
    """How many notices have not yet reached the webhook."""
    version: str = ""


class Change(NamedTuple):
    """Its parts are stored together or not at all."""

    state: State
    ended: Sequence[Firing] = ()
    notices: Sequence[Notice] = ()


def as_time(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
