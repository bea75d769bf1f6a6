"""The Celery app. Its tasks are thin: each hands an address to `Steps` and passes on what follows.

`celery -A reflexq.workers.app` finds it, for `inspect` and the like.
"""

import logging
from functools import cache
from typing import Any, get_args

from celery import Celery, chain

from reflexq.pipelines.loop import Step, StepName
from reflexq.workers import kombu_fix
from reflexq.workers.broker import broker_settings
from reflexq.workers.connection import WORKER_PATIENCE_SECONDS, connect
from reflexq.workers.leases import Address
from reflexq.workers.queues import queue_of
from reflexq.workers.settings import load_settings
from reflexq.workers.steps import Steps

log = logging.getLogger(__name__)

TRIAL: tuple[StepName, ...] = ("actor", "evaluator", "reflector")
_INDEX_EVERY_SECONDS = 5

settings = load_settings()
kombu_fix.install()

app = Celery("reflexq", set_as_current=False)
app.conf.update(
    **broker_settings(settings.ledger_url),
    broker_connection_max_retries=None,
    task_routes=lambda name, *_, **__: {"queue": name},
    # Results are in the ledger.
    task_ignore_result=True,
    # Together these make a worker take only as many messages as it has free slots.
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    # A step that loses its broker connection still holds its lease, and should finish.
    worker_cancel_long_running_tasks_on_connection_loss=False,
    beat_scheduler="celery.beat:Scheduler",
    beat_schedule={
        "index": {
            "task": queue_of("index"),
            "schedule": _INDEX_EVERY_SECONDS,
            "options": {"expires": _INDEX_EVERY_SECONDS},
        }
    },
)


@cache
def steps() -> Steps:
    return Steps(connect(settings.ledger_url, patience=WORKER_PATIENCE_SECONDS), settings)


def publish(address: Address) -> None:
    """Send the step, chained to the rest of its trial."""
    batch, row, (name, trial) = address
    names = TRIAL[TRIAL.index(name) :] if name in TRIAL else (name,)
    chain(app.tasks[queue_of(link)].si(batch, row, trial) for link in names).apply_async()


def _register(name: StepName) -> None:
    def step(task: Any, batch: str, row: int, trial: int) -> None:
        following = steps().perform(Address(batch, row, Step(name, trial)))
        # Celery publishes the chain's next link as this returns. Let it, if that link is the very
        # step that the ledger wants. Otherwise cut the chain, as after a pass or a stale message.
        links = task.request.chain or []
        if links and following == [_address_of(links[-1])]:
            return
        task.request.chain = None
        for address in following:
            publish(address)

    app.task(step, name=queue_of(name), bind=True, shared=False, lazy=False)


def _address_of(link: dict[str, Any]) -> Address:
    batch, row, trial = link["args"]
    return Address(batch, row, Step(link["task"].removeprefix(queue_of("")), trial))


for _name in get_args(StepName):
    _register(_name)


@app.task(name=queue_of("index"), shared=False)  # type: ignore[untyped-decorator]
def index() -> None:
    for obstacle in steps().sharing.index_everything():
        log.warning("Lessons will be indexed later. %s", obstacle)
