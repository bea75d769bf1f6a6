"""Sends one task of each unfamiliar kind ahead, so that its look-alikes can learn from it."""

import threading
from typing import Any

from reflexq.memory.store.vectors import Vector
from reflexq.workers.ledger.keys import Address, batch_key
from reflexq.workers.ledger.leases.lease import Lease
from reflexq.workers.ledger.scripts import Scripts

_scripts = Scripts(__file__)

# Tasks are alike if under this share of their vectors' signs differ: a cosine of about 0.6.
_ALIKE = 0.295
# Comes before the signature of a task that the stronger model is answering.
_ESCALATING = "!"

# Without the lock, tasks that start together would each find no scout. Workers can still race,
# which only costs a trial.
_looking = threading.Lock()


def scout_or_wait(lease: Lease, vector: Vector) -> list[Address] | None:
    """Returns the steps to publish in place of this one, or None if this one should go on."""
    with _looking:
        if scout := _look_alike(lease, _scouts(lease), vector, ""):
            steps = lease.run_fenced(_scripts, "wait_for_scout", scout)
            return None if steps is None else [Address.read(*step) for step in steps]
        lease.run_fenced(_scripts, "become_scout", _signature(vector))
    return None


def lead_or_wait(lease: Lease, vector: Vector, leader: str | None) -> str | None:
    """For a task that is about to escalate: the row of a look-alike that is doing so already.

    `leader` is the row that it has waited for so far. It waits for no second one, or a kind of task
    that the stronger model also fails would run one task at a time.
    """
    with _looking:
        scouts = _scouts(lease)
        # A row that others may be waiting for never waits, so no two can wait for each other.
        leads = scouts.get(str(lease.address.row), "").startswith(_ESCALATING)
        found = _look_alike(lease, scouts, vector, _ESCALATING)
        if found and not leads and leader in (None, found):
            return found
        lease.run_fenced(_scripts, "become_scout", _ESCALATING + _signature(vector))
    return None


def _scouts(lease: Lease) -> dict[str, str]:
    scouts: Any = lease.redis.hgetall(batch_key(lease.address.batch, "scouts"))
    return dict(scouts)


def _look_alike(lease: Lease, scouts: dict[str, str], vector: Vector, mark: str) -> str | None:
    row = lease.address.row
    ours = int(_signature(vector), 16)
    for scout, theirs in scouts.items():
        differing = (int(theirs.removeprefix(_ESCALATING), 16) ^ ours).bit_count()
        if int(scout) != row and theirs.startswith(mark) and differing < _ALIKE * len(vector):
            return scout
    return None


def _signature(vector: Vector) -> str:
    """The signs alone are enough to tell look-alikes, and a window's worth of them is small."""
    return f"{sum(1 << place for place, value in enumerate(vector) if value > 0):x}"
