"""A lease is the sole right to run one step. Its token fences every write that the step makes."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Any

from redis import Redis, RedisError

from reflexq.pipelines.errors import Interrupted
from reflexq.workers.ledger.keys import Address
from reflexq.workers.ledger.leases.presence import Presence
from reflexq.workers.ledger.scripts import Scripts

_scripts = Scripts(__file__)


class LeaseLost(Interrupted):
    """The step has been given to another worker."""


class Halted(Interrupted):
    """The batch has been paused or cancelled, part of the way through the step."""


@contextmanager
def interrupting() -> Iterator[None]:
    """Turns a Redis error into `Interrupted`, so that it is not taken for a fault of the task."""
    try:
        yield
    except RedisError as error:
        raise Interrupted(f"Redis failed: {error}") from error


@dataclass(frozen=True)
class Lease:
    redis: Redis
    address: Address
    token: str
    milliseconds: int
    """How long it lasts unless it is renewed."""

    def run_fenced(self, scripts: Scripts, name: str, *args: str | int) -> Any:
        """Runs a script whose first arguments are the batch, the row and the token to check."""
        batch, row, _ = self.address
        with interrupting():
            return scripts.run(self.redis, name, batch, row, self.token, *args)

    def raise_if_halted(self) -> None:
        if not self.run_fenced(_scripts, "may_continue"):
            raise Halted

    def defer(self, seconds: float) -> None:
        """Gives the lease back. Repair publishes the step again after this delay."""
        self.run_fenced(_scripts, "defer", ceil(seconds * 1000))


class Leases:
    """The leases that one worker holds, and renews together."""

    def __init__(self, redis: Redis, seconds: float) -> None:
        self.redis, self.seconds = redis, seconds
        self.milliseconds = round(seconds * 1000)
        self.presence = Presence(redis)
        self._held: dict[str, Address] = {}

    def new(self, address: Address) -> Lease:
        """One to claim the step with. Its token tells repair where to look for this worker."""
        token = f"{self.presence.channel}/{secrets.token_hex(8)}"
        return Lease(self.redis, address, token, self.milliseconds)

    @contextmanager
    def renewing(self, lease: Lease) -> Iterator[None]:
        self._held[lease.token] = lease.address
        try:
            yield
        finally:
            del self._held[lease.token]

    def renew(self) -> None:
        held = self._held.copy()
        flat = [part for token, (batch, row, _) in held.items() for part in (batch, row, token)]
        if flat:
            _scripts.run(self.redis, "renew", self.milliseconds, *flat)
        self.presence.keep()
