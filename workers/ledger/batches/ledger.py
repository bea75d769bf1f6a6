"""The clients' side of the ledger: submit a batch, steer it, and read how it is going."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, NoReturn

from redis import Redis

from reflexq.pipelines.common.names import check_batch_id
from reflexq.pipelines.errors import InputError, did_you_mean
from reflexq.pipelines.gate import Decision
from reflexq.pipelines.loop import (
    CANCELLED,
    FIRST_STEP,
    PENDING,
    WAITING,
    Step,
    Stop,
    result_of,
    step_name,
)
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Result, Run, Usage
from reflexq.pipelines.task import Task
from reflexq.pipelines.text import well_formed
from reflexq.workers.ledger.admission.order import gate_milliseconds, stride
from reflexq.workers.ledger.batches.outcomes import (
    QUEUEING_RECHECKS,
    Outcome,
    finish_queueing_rechecks,
)
from reflexq.workers.ledger.batches.staging import Staging
from reflexq.workers.ledger.keys import batch_key
from reflexq.workers.ledger.scripts import Scripts, flattened
from reflexq.workers.ledger.totals.choices import remembered_tallies
from reflexq.workers.ledger.totals.status import BatchStatus, PauseCause
from reflexq.workers.ledger.totals.usage import budget_fields, usage_in

_scripts = Scripts(__file__)

_PAGE = 500


class Manifest(NamedTuple):
    """What is known of a batch's tasks as a whole."""

    total: int
    fingerprint: str
    uses_reference: bool
    files: dict[str, str]
    """What travels with them: a digest for each path, and the contents for each digest."""
    label_sets: frozenset[str] = frozenset()
    """The hashes of the system messages whose tasks' references form a closed set of labels."""


class Ledger:
    def __init__(self, redis: Redis) -> None:
        self._redis: Any = redis

    def submit(
        self,
        batch: str,
        tasks: Iterable[tuple[str, str]],
        manifest: Manifest,
        options: Options,
        given: Iterable[str] = (),
    ) -> bool:
        """Stage each task's id and JSON, then seal them. False if the batch exists already.

        `given` names the options that the user set, which the batch's choices must not override.
        """
        fields: dict[str, str | int] = {
            "options": options.model_dump_json(),
            "fingerprint": manifest.fingerprint,
            "uses_reference": int(manifest.uses_reference),
            "stride": stride(manifest.total) if options.sends_scouts else 1,
            "first_step": step_name(FIRST_STEP),
            "label_sets": " ".join(sorted(manifest.label_sets)),
            "given_options": " ".join(sorted(given)),
            **remembered_tallies(self._redis, options),
        }
        with Staging(self._redis) as staging:
            for name, value in manifest.files.items():
                staging.put("files", name, value)
            for row, (task_id, task) in enumerate(tasks):
                staging.put("tasks", row, task)
                staging.put("ids", task_id, row)
            return staging.seal(batch, fields)

    def resume(self, batch: str, options: Options) -> None:
        fields = budget_fields(options) | {
            "options": options.model_dump_json(),
            "window": options.concurrency,
            "gate_timeout": gate_milliseconds(options),
            "most_failures": options.pause_after_failures if options.max_trials > 1 else 0,
        }
        while _scripts.run(self._redis, "resume", batch, *flattened(fields)) == QUEUEING_RECHECKS:
            finish_queueing_rechecks(self._redis, batch)

    def pause(self, batch: str, reason: str, cause: PauseCause) -> bool:
        """Returns whether the batch was running."""
        return bool(
            _scripts.run(self._redis, "pause_or_cancel", batch, "paused", reason, cause)
            == "running"
        )

    def cancel(self, batch: str) -> None:
        _scripts.run(self._redis, "pause_or_cancel", batch, "cancelled")

    def delete(self, batch: str, ended: str) -> bool:
        """False if the batch has been reopened since it ended at the time `ended`."""
        return bool(_scripts.run(self._redis, "delete", batch, ended))

    def decide(self, batch: str, row: int, trial: int, decision: Decision) -> bool:
        """False unless the run waits for a person after that very trial."""
        step = step_name(Step("review", trial))
        return bool(
            _scripts.run(self._redis, "decide", batch, row, step, decision.model_dump_json())
        )

    def waiting_rows(self, batch: str) -> list[int]:
        """Those that have waited longest come first."""
        return [int(row) for row in self._redis.zrange(batch_key(batch, "waiting"), 0, -1)]

    def newest(self, count: int) -> list[str]:
        return list(self._redis.zrevrange("reflexq:batches", 0, count - 1))

    def batches_where(self, field: Literal["state", "cause"], *values: str) -> list[str]:
        return [batch for batch, stored in self.field_of_each(field).items() if stored in values]

    def field_of_each(self, field: Literal["state", "cause"]) -> dict[str, str]:
        batches = self._redis.zrange("reflexq:batches", 0, -1)
        with self._redis.pipeline(transaction=False) as pipeline:
            for batch in batches:
                pipeline.hget(batch_key(batch), field)
            return {
                b: stored for b, stored in zip(batches, pipeline.execute(), strict=True) if stored
            }

    def used_today(self) -> Usage:
        """By every call through this ledger, since 00:00 UTC."""
        flat = _scripts.run(self._redis, "today")
        return usage_in(dict(zip(flat[::2], flat[1::2], strict=True)), partial=True)

    def fingerprint(self, batch: str) -> str | None:
        """None if there is no such batch."""
        found: str | None = self._redis.hget(batch_key(batch), "fingerprint")
        return found

    def options(self, batch: str) -> Options:
        return Options.model_validate_json(
            self._redis.hget(batch_key(batch), "options") or self._absent(batch)
        )

    def status(self, batch: str) -> BatchStatus:
        flat, in_flight, waiting = _scripts.run(self._redis, "status", check_batch_id(batch))
        if not flat:
            self._absent(batch)
        fields = dict(zip(flat[::2], flat[1::2], strict=True))
        if QUEUEING_RECHECKS in fields:
            finish_queueing_rechecks(self._redis, batch)
            return self.status(batch)
        return BatchStatus.read(batch, fields, in_flight, waiting)

    def row_of(self, batch: str, task_id: str) -> int:
        row = self._redis.hget(batch_key(batch, "ids"), task_id.encode(errors="surrogatepass"))
        if row is None:
            raise InputError(f'Batch "{batch}" has no task with the id "{well_formed(task_id)}".')
        return int(row)

    def task(self, batch: str, row: int) -> Task:
        return Task.model_validate_json(self._redis.hget(batch_key(batch, "tasks"), row))

    def tasks(self, batch: str) -> Iterator[Task]:
        rows = range(self.status(batch).total)
        for start in rows[::_PAGE]:
            page = self._redis.hmget(batch_key(batch, "tasks"), list(rows[start : start + _PAGE]))
            yield from map(Task.model_validate_json, page)

    def finished_rows(self, batch: str, start: int, count: int) -> list[int | None]:
        """Rows in the order in which their tasks ended. None for a task that was reopened since."""
        rows = self._redis.lrange(batch_key(batch, "finished"), start, start + count - 1)
        reopened = self._redis.hmget(batch_key(batch, "reopened"), rows) if rows else []
        places = enumerate(zip(rows, reopened, strict=True), start)
        return [int(row) if place >= int(since or 0) else None for place, (row, since) in places]

    def results(self, batch: str, rows: Sequence[int]) -> list[Result]:
        return [result for _, _, result in self.runs(batch, rows)]

    def runs(self, batch: str, rows: Sequence[int]) -> list[tuple[Task, Run, Result]]:
        with self._redis.pipeline() as snapshot:
            snapshot.hmget(batch_key(batch), "state", "options", QUEUEING_RECHECKS)
            snapshot.hmget(batch_key(batch, "tasks"), list(rows))
            snapshot.hmget(batch_key(batch, "outcomes"), list(rows))
            for row in rows:
                snapshot.hgetall(batch_key(batch, f"run:{row}"))
                snapshot.zscore(batch_key(batch, "waiting"), row)
            (state, stored, is_queueing_rechecks), tasks, outcomes, *runs = snapshot.execute()
        if is_queueing_rechecks:
            finish_queueing_rechecks(self._redis, batch)
            return self.runs(batch, rows)
        options = Options.model_validate_json(stored or self._absent(batch))
        stops = [
            CANCELLED if state == "cancelled" else WAITING if since else PENDING
            for since in runs[1::2]
        ]
        return [
            _result(options, *one) for one in zip(tasks, outcomes, runs[::2], stops, strict=True)
        ]

    def _absent(self, batch: str) -> NoReturn:
        hint = did_you_mean(batch, self.newest(1000))
        raise InputError(f'There is no batch "{batch}".{hint} `reflexq status` lists them.')


def _result(
    options: Options, task_json: str, ended: str | None, active: dict[str, str], unfinished: Stop
) -> tuple[Task, Run, Result]:
    task = Task.model_validate_json(task_json)
    if ended is None:
        run = Run.model_validate_json(active.get("record", "{}"))
        return task, run, result_of(task, run, unfinished, usage_in(active), options)
    outcome = Outcome.model_validate_json(ended)
    stop = Stop(outcome.status, outcome.reason)
    return task, outcome.run, result_of(task, outcome.run, stop, usage_in(outcome.usage), options)
