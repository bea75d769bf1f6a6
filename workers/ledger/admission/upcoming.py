"""Shares out the tasks that are soon to be admitted, so that workers can prepare for them."""

from redis import Redis

from reflexq.pipelines.task import Task
from reflexq.workers.ledger.scripts import Scripts

_scripts = Scripts(__file__)

_FURTHEST = 256


def take_upcoming(redis: Redis, batch: str, most: int) -> list[Task]:
    """Tasks that no worker has taken before, in the order of their admission."""
    stored = _scripts.run(redis, "upcoming", batch, most, _FURTHEST)
    return [Task.model_validate_json(task) for task in stored]
