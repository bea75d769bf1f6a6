"""What a batch looks like as a whole, without reading its results."""

from collections import Counter
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from redis import Redis

from reflexq.pipelines.records import Status
from reflexq.workers.ledger.batches.ledger import Ledger
from reflexq.workers.ledger.batches.outcomes import Outcome
from reflexq.workers.ledger.keys import batch_key
from reflexq.workers.ledger.totals.status import BatchStatus
from reflexq.workers.ledger.totals.task_codes import (
    DOUBTFUL,
    NO_FAILURE,
    UNCHECKED,
    WIDTH,
    first_failure,
    trial_code,
)

Selection = Literal[Status, "doubtful"]

_UNENDED = "\0"


class Point(NamedTuple):
    """A stretch of the checked tasks that have ended, in the order in which they were started."""

    end: int
    """How many of them lie in this stretch and before it."""
    tasks: int
    first_try: int
    passed: int


class FailureGroup(NamedTuple):
    """Tasks whose first failure, or whose error, was of one kind."""

    kind: str
    tasks: int
    fixed: int
    """Those that passed in the end."""
    sample: str


def checked_tasks(status: BatchStatus) -> int | None:
    """How many ended tasks a pass rate is a share of. None for a batch that has no pass rate.

    Where answers have no check, the few that a person decides on are no fair sample of them.
    """
    has_verdicts = any(status.passed_by_trial) or (status.uses_reference and status.failed)
    return status.done - status.answered if has_verdicts or not status.answered else None


def count_batches(redis: Any) -> int:
    return int(redis.zcard("reflexq:batches"))


def waiting_by_batch(redis: Any) -> dict[str, int]:
    """How many tasks wait for a person, in each batch that has any. The oldest batch is first."""
    batches = Ledger(redis).batches_where("state", "running", "paused")
    with redis.pipeline(transaction=False) as pipeline:
        for batch in batches:
            pipeline.zcard(batch_key(batch, "waiting"))
        counts = zip(batches, pipeline.execute(), strict=True)
    return {batch: count for batch, count in counts if count}


class Overview:
    """As of the moment that it is made."""

    def __init__(self, redis: Redis, batch: str) -> None:
        self._redis: Any = redis
        self._batch = batch
        with self._redis.pipeline() as snapshot:
            snapshot.hmget(batch_key(batch), "total", "stride", "state")
            snapshot.zrange(batch_key(batch, "waiting"), 0, -1)
            snapshot.get(batch_key(batch, "marks"))  # See totals/task_codes.py.
            (total, stride, state), waiting, codes = snapshot.execute()
        self._total, self._stride = int(total or 0), int(stride or 1)
        self._is_cancelled = state == "cancelled"
        self._waiting = set() if self._is_cancelled else set(map(int, waiting))
        self._codes: str = (codes or "").ljust(self._total * WIDTH, _UNENDED)
        self._statuses, self._trials = self._codes[::WIDTH], self._codes[1::WIDTH]

    def curve(self, points: int = 40) -> list[Point]:
        """By the order of ending, first-try passes would come first and every curve would fall."""
        total, stride, trials = self._total, self._stride, self._trials
        rows = (place * stride % total for place in range(total))
        started = [trials[row] for row in rows if self._statuses[row] not in UNCHECKED]
        ended = "".join(started).replace(_UNENDED, "")
        edges = sorted({len(ended) * step // points for step in range(points + 1)})
        stretches = ((end, ended[start:end]) for start, end in pairwise(edges))
        return [
            Point(end, len(one), one.count(trial_code(1)), len(one) - one.count(trial_code(0)))
            for end, one in stretches
        ]

    def failures(self, count: int = 10) -> list[FailureGroup]:
        """The commonest first."""
        tasks, fixed, first = Counter[str](), Counter[str](), dict[str, str]()
        codes = Counter(self._codes[at : at + WIDTH] for at in range(0, len(self._codes), WIDTH))
        for code, number in codes.items():
            if code[0] != _UNENDED and (kind := code[2:]) != NO_FAILURE:
                tasks[kind] += number
                fixed[kind] += number * (code[0] == "p")
                first.setdefault(kind, code)
        return [
            FailureGroup(kind, number, fixed[kind], self._sample(first[kind]))
            for kind, number in tasks.most_common(count)
        ]

    def rows(
        self, status: Selection | None = None, trial: int | None = None, failure: str | None = None
    ) -> list[int]:
        """In input order: those with this status, that passed in this trial, of this `kind`."""
        rows: Any = range(self._total)
        if status == "waiting":
            rows = sorted(self._waiting)
        elif status in ("pending", "cancelled"):
            rows = rows if self._is_cancelled == (status == "cancelled") else ()
            rows = [
                row for row in rows if self._statuses[row] == _UNENDED and row not in self._waiting
            ]
        elif status:
            letters = {"answered": UNCHECKED, "doubtful": DOUBTFUL}.get(status, status[0])
            rows = [row for row, code in enumerate(self._statuses) if code in letters]
        if trial is not None:
            wanted = trial_code(max(trial, 0))
            rows = [row for row in rows if self._trials[row] == wanted]
        if failure is not None:
            rows = [
                row for row in rows if self._codes[row * WIDTH + 2 : (row + 1) * WIDTH] == failure
            ]
        return list(rows)

    def _sample(self, code: str) -> str:
        at = self._codes.index(code)
        while at % WIDTH:
            at = self._codes.index(code, at + 1)
        stored = self._redis.hget(batch_key(self._batch, "outcomes"), at // WIDTH)
        return (stored and first_failure(Outcome.model_validate_json(stored).run)) or ""
