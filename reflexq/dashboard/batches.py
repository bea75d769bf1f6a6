"""The list of batches, one batch, and pausing, resuming and cancelling."""

import time
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.responses import Response

from reflexq.batch import find_batch
from reflexq.dashboard.rendering import link
from reflexq.dashboard.summary import Summary
from reflexq.dashboard.visit import Page, Paged, Visit
from reflexq.pipelines.errors import InputError
from reflexq.workers.ledger.batches.overview import Selection, count_batches
from reflexq.workers.queues import unserved_roles

_BATCHES = 25
_TASKS = 25


class _Filter(Paged):
    id: str
    status: Selection | None = None
    trial: Annotated[int, Field(ge=1)] | None = None
    failure: str | None = None


class _Action(BaseModel):
    id: str
    action: Literal["pause", "resume", "cancel"]
    max_batch_tokens: int | None = None
    max_batch_cost: float | None = None


def every_batch(visit: Visit) -> Response:
    redis, ledger = visit.backend.redis, visit.backend.ledger
    page, rows = Page.of(visit.asked(Paged).page, count_batches(redis), _BATCHES), []
    for batch in ledger.newest(page.places.stop)[page.slice]:
        with suppress(InputError):  # It has just been deleted.
            status = ledger.status(batch)
            rows.append((status, visit.pace.seconds_left(status, time.monotonic())))
    return visit.page(
        "batches", rows=rows, page=page, today=ledger.used_today(), absent=unserved_roles(redis)
    )


def one_batch(visit: Visit) -> Response:
    asked, backend = visit.asked(_Filter), visit.backend
    summary = Summary.read(backend, asked.id)
    rows = summary.overview.rows(asked.status, asked.trial, asked.failure)
    page = Page.of(asked.page, len(rows), _TASKS)
    return visit.page(
        "batch",
        **summary._asdict(),
        asked=asked,
        page=page,
        runs=backend.ledger.runs(asked.id, rows[page.slice]) if rows else [],
        left=visit.pace.seconds_left(summary.status, time.monotonic()),
        absent=unserved_roles(backend.redis),
    )


def steer(visit: Visit) -> Response:
    asked = visit.asked(_Action)
    batch = find_batch(visit.backend, asked.id)
    if (status := batch.status()).ended:
        raise InputError(f'Batch "{batch.id}" is {status.state}. Nothing was changed.')
    if asked.action == "resume":
        batch.resume(**asked.model_dump(exclude={"id", "action"}, exclude_none=True))
    elif asked.action == "pause":
        batch.pause()
    else:
        batch.cancel()
    return visit.back(link("/batch", id=batch.id))
