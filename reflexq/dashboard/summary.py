"""A batch as a whole, as both its page and its report show it."""

from math import ceil, sqrt
from typing import NamedTuple, Self

from reflexq.backend import Backend
from reflexq.pipelines.options import Options
from reflexq.workers.ledger.batches.overview import FailureGroup, Overview, Point
from reflexq.workers.ledger.totals.status import BatchStatus

_MOST_POINTS = 40
_FAILURE_GROUPS = 8


class Summary(NamedTuple):
    status: BatchStatus
    options: Options
    overview: Overview
    curve: list[Point]
    failures: list[FailureGroup]

    @classmethod
    def read(cls, backend: Backend, batch: str) -> Self:
        status, overview = backend.ledger.status(batch), Overview(backend.redis, batch)
        # As many points as each has tasks, so that a small batch's curve is not all noise.
        curve = overview.curve(min(_MOST_POINTS, ceil(sqrt(status.done - status.answered)) or 1))
        options = backend.ledger.options(batch)
        return cls(status, options, overview, curve, overview.failures(_FAILURE_GROUPS))
