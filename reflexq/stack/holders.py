"""Which clients hold the local stack, and for which batches. A batch with no client is paused.

Workers serve every running batch, so one that was left running would spend money, unwatched,
whenever they started for another.
"""

import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from redis import RedisError

from reflexq.workers.ledger.batches.ledger import Ledger
from reflexq.workers.ledger.connection import connect
from reflexq.workers.ledger.totals.status import SELF_LIFTING, PauseCause

_PATIENCE_SECONDS = 15
_REASONS: dict[PauseCause, str] = {
    "abandoned": "Its client has gone. Run it again, or wait for it from Python.",
    "stopped": "The local stack stopped. Run it again, or start `reflexq up`.",
}


@dataclass
class Holder:
    lasting: bool
    """The holder is `reflexq up`, which keeps every batch running."""
    inside: bool
    """The holder is one of the stack's own processes, so it must not keep the stack up."""
    batches: set[str] = field(default_factory=set)


class Holders:
    def __init__(self) -> None:
        self.over = threading.Event()
        """Set once the stack is to stop."""
        self._holders: dict[str, Holder] = {}
        self._ledger: Ledger | None = None
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return any(not holder.inside for holder in self._holders.copy().values())

    @property
    def lasting(self) -> bool:
        return any(holder.lasting for holder in self._holders.copy().values())

    def add(self, name: str, lasting: bool, inside: bool) -> None:
        with self._lock:
            if self.over.is_set():
                raise ConnectionResetError("too late: the client must start a new stack")
            self._holders[name] = Holder(lasting, inside)

    def attend(self, name: str, batch: str) -> None:
        with self._lock:
            if name not in self._holders:
                raise ConnectionResetError("the hold was on a stack that has stopped")
            self._holders[name].batches.add(batch)

    def open_ledger(self, url: str) -> None:
        """Call this before any worker starts: a stack that crashed paused nothing."""
        with self._lock:
            if self._ledger is None:
                self._ledger = Ledger(connect(url, patience=_PATIENCE_SECONDS))
                self._pause_unattended(None, "stopped")

    def remove(self, name: str) -> list[str]:
        """Returns the batches that were paused because of it."""
        if name not in self._holders:
            return []
        with self._lock:
            if not (holder := self._holders.pop(name, None)):
                return []
            if holder.lasting:
                paused = self._pause_unattended(None, "stopped")
            else:
                paused = self._pause_unattended(holder.batches, "abandoned")
            if not self:
                self._end()
            return paused

    def end(self) -> None:
        """Drop every hold, and pause what they were for."""
        with self._lock:
            if not self.over.is_set():
                self._end()

    def _end(self) -> None:
        if self._holders:
            self._holders.clear()
            self._pause_unattended(None, "stopped")
        self.over.set()

    def _pause_unattended(self, among: Iterable[str] | None, cause: PauseCause) -> list[str]:
        ledger = self._ledger
        if ledger is None or self.lasting:
            return []
        attended = {batch for holder in self._holders.values() for batch in holder.batches}
        try:
            if among is None:
                among = [
                    *ledger.batches_where("state", "running"),
                    *ledger.batches_where("cause", *SELF_LIFTING),
                ]
            left = sorted(set(among) - attended)
            return [batch for batch in left if ledger.pause(batch, _REASONS[cause], cause)]
        except RedisError as error:
            print(f"Could not pause the batches that nobody attends: {error}", file=sys.stderr)
            return []
