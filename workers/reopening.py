"""Puts tasks that have ended back to work: to retry them, or to check their answers again."""

import hashlib
import json
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from redis import Redis

from reflexq.pipelines.loop import RECHECK, RECHECK_FAILED, Step, Stop, next_step, retried
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run
from reflexq.workers.connection import flattened, run_script
from reflexq.workers.ledger import Ledger, Outcome, batch_key, step_name
from reflexq.workers.marks import mark_of
from reflexq.workers.status import tallies

_PAGE = 500

Plan = Callable[[int, Outcome], tuple[Run, Step] | None]
"""Given a row and how it ended: the run to go on from and its next step, or None to leave it."""


def reopen_to_retry(redis: Redis, batch: str, *, errors: bool, failed: bool) -> int:
    ledger = Ledger(redis)
    options = ledger.options(batch)

    def plan(row: int, ended: Outcome) -> tuple[Run, Step] | None:
        is_failed = failed and ended.status == "failed"
        if not (is_failed or (errors and (ended.run.error or ended.run.hidden_error))):
            return None
        run = retried(ended.run, failed=is_failed)
        step = next_step(options.completed(ledger.task(batch, row)), run, options)
        was_recheck = (ended.run.error or "").startswith(RECHECK_FAILED)
        return run, RECHECK if was_recheck or isinstance(step, Stop) else step

    return _reopen(redis, batch, plan)


def begin_recheck(redis: Redis, batch: str, options: Options, fields: dict[str, str | int]) -> bool:
    """False unless the batch is settled. It then takes only rechecks, until they are done."""
    changed = flattened({"options": options.model_dump_json(), **fields})
    return bool(run_script(redis, "begin_recheck", batch, *changed))


def replace_tasks(redis: Redis, batch: str, tasks: Iterable[str], files: dict[str, str]) -> None:
    if files:
        redis.hset(batch_key(batch, "files"), mapping=files)  # type: ignore[arg-type]
    rows = enumerate(tasks)
    while page := dict(islice(rows, _PAGE)):
        redis.hset(batch_key(batch, "tasks"), mapping=page)  # type: ignore[arg-type]


def reopen_to_recheck(redis: Redis, batch: str) -> None:
    def plan(row: int, ended: Outcome) -> tuple[Run, Step] | None:
        run = ended.run.replacing(closed=ended.run.closed or ended.status != "error")
        return (run, RECHECK) if run.trials else None

    _reopen(redis, batch, plan)
    if redis.hget(batch_key(batch), "state") == "finished":
        redis.hdel(batch_key(batch), "rechecking")


def _reopen(redis: Any, batch: str, plan: Plan) -> int:
    rows, reopened = range(Ledger(redis).status(batch).total), 0
    for start in rows[::_PAGE]:
        page = rows[start : start + _PAGE]
        stored = zip(page, redis.hmget(batch_key(batch, "outcomes"), list(page)), strict=True)
        changes = [change for row, one in stored if one and (change := _change(row, one, plan))]
        if changes:
            run_script(redis, "reopen", batch, json.dumps(changes))
        reopened += len(changes)
    return reopened


def _change(row: int, stored: str, plan: Plan) -> dict[str, object] | None:
    ended = Outcome.model_validate_json(stored)
    if (planned := plan(row, ended)) is None:
        return None
    run, step = planned
    fields = {"record": run.model_dump_json(exclude_defaults=True), "step": step_name(step)}
    return {
        "row": str(row),
        "seen": hashlib.sha1(stored.encode(), usedforsecurity=False).hexdigest(),
        "mark": mark_of(run, "pending"),
        "tallies": list(tallies(ended.run, Stop(ended.status, ended.reason))),
        "fields": [str(part) for part in flattened({**fields, **ended.usage})],
    }
