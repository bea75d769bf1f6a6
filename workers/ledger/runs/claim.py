"""Begins a step: takes its lease and reads all that it needs, in one round trip."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from reflexq.pipelines.loop import step_name
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run
from reflexq.pipelines.task import Task
from reflexq.workers.ledger.keys import Address
from reflexq.workers.ledger.leases.lease import Lease, Leases
from reflexq.workers.ledger.runs.failures import FailureCounter
from reflexq.workers.ledger.runs.journal import Journal
from reflexq.workers.ledger.scripts import Scripts

_scripts = Scripts(__file__)
_parse_options = lru_cache(maxsize=64)(Options.model_validate_json)


@dataclass(frozen=True)
class Claim:
    """A step that this worker has claimed, with its task and its run as they were then."""

    lease: Lease
    journal: Journal
    failures: FailureCounter
    options: Options
    task: Task
    run: Run
    created: str
    """When the batch was sealed, which tells it from any earlier batch with the same id."""
    began: int
    """When the run took its first step, in milliseconds."""
    crashes: int
    """How often a worker has died or frozen while it held this step."""

    @property
    def address(self) -> Address:
        return self.lease.address


@contextmanager
def claiming(leases: Leases, address: Address) -> Iterator[Claim | None]:
    """Claims the step under a new lease, which is renewed until the block ends."""
    lease = leases.new(address)
    claim = claim_step(lease)
    with leases.renewing(lease):
        yield claim


def claim_step(lease: Lease) -> Claim | None:
    """None if the step is done, held under another token, not yet due, or its batch is stopped."""
    batch, row, step = lease.address
    claimed = _scripts.run(
        lease.redis, "claim", batch, row, lease.token, step_name(step), lease.milliseconds
    )
    if claimed is None:
        return None
    created, stored_options, task, run, journal, crashes, began = claimed
    options = _parse_options(stored_options)
    return Claim(
        lease=lease,
        journal=Journal(lease, dict(zip(journal[::2], journal[1::2], strict=True))),
        failures=FailureCounter(lease),
        options=options,
        task=options.completed(Task.model_validate_json(task)),
        run=Run.model_validate_json(run),
        created=created,
        began=began,
        crashes=crashes,
    )
