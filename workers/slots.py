"""Caps how many calls of one check or tool run at once, over all workers."""

import random
import secrets
import time
from collections.abc import Callable
from math import ceil

from redis import Redis

from reflexq.pipelines.deadlines import Release
from reflexq.workers.connection import run_script

_FIRST_WAIT, _LONGEST_WAIT = 0.01, 0.5


def take_slot(
    redis: Redis, require_leave: Callable[[], None], name: str, slots: int, seconds: float
) -> Release:
    """`require_leave` raises once the wait has lost its point, as when the batch is paused."""
    token, wait = secrets.token_hex(8), _FIRST_WAIT
    while not run_script(redis, "take_slot", name, token, slots, ceil(seconds * 1000)):
        time.sleep(random.uniform(0, wait))
        wait = min(2 * wait, _LONGEST_WAIT)
        require_leave()

    def release() -> None:
        redis.zrem(f"reflexq:slots:{name}", token)

    return release
