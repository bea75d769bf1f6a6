"""One worker process: Celery's threads, and a keeper that renews leases and repairs."""

import gc
import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module

from celery.signals import worker_ready
from redis import OutOfMemoryError

from reflexq.pipelines.common.names import Role
from reflexq.pipelines.errors import Unavailable
from reflexq.pipelines.plugins.loading import load_plugins
from reflexq.workers.app import app, consume, events, settings, steps
from reflexq.workers.chain import publish
from reflexq.workers.ledger.repair.due import due_steps
from reflexq.workers.open_files import raise_file_limit, slots_within
from reflexq.workers.queues import JOBS, announce

log = logging.getLogger(__name__)

_REPAIR_EVERY_SECONDS = 0.1
_EVENTS_EVERY_SECONDS = 0.25
_TEND_EVERY_SECONDS = 1
_REDIS_START_SECONDS = 120


def run_worker(roles: Sequence[Role], slots: int | None) -> None:
    """Serve these roles' queues until SIGTERM, then finish the steps in hand."""
    # Idle threads of torch would spin, on cores that the steps need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if sys.platform == "linux":
        # Threads wake at each reply from Redis. Under this policy they preempt no running thread.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    files = raise_file_limit()
    load_plugins(settings.plugins)
    _await_redis()
    # A step's objects outlive a model call, so by default the collector walks them again and again.
    gc.set_threshold(20_000, 20, 20)
    if set(roles) != {"evaluator"}:  # Most checks call no model.
        import_module("reflexq.pipelines.models.sdk")  # Or the first calls would wait for it.
    if "actor" in roles:
        steps().memory.load_if_needed()
    gc.freeze()
    steps().leases.presence.keep()  # Before the first claim, whose token must name it.
    keeper = Keeper(roles)
    worker_ready.connect(lambda **_: keeper.start(), weak=False)
    jobs = [job for role in roles for job in JOBS[role]]
    consume("+".join(roles), jobs, slots or slots_within(files))


def _await_redis() -> None:
    """A process manager starts everything at once, so Redis may be a moment behind."""
    deadline = time.monotonic() + _REDIS_START_SECONDS
    for attempt in itertools.count():
        try:
            steps()
        except Unavailable as error:
            if time.monotonic() > deadline:
                raise
            if attempt == 0:
                print(f"Waiting for Redis. {error}", file=sys.stderr)
            time.sleep(0.5)
        else:
            return


class Keeper:
    """Its jobs have a thread each, so that a slow publish cannot cost a lease."""

    def __init__(self, roles: Sequence[Role]) -> None:
        self._roles = roles
        self._steps = steps()
        self._last_repair = time.monotonic()
        self._quiet_until = 0.0

    def start(self) -> None:
        renew_every = min(1, self._steps.leases.seconds / 4)
        self._last_repair = time.monotonic()
        for job, seconds in (
            (self._renew, renew_every),
            (self._repair, _REPAIR_EVERY_SECONDS),
            (partial(events.flush, self._steps.redis), _EVENTS_EVERY_SECONDS),
            (self._steps.tend, _TEND_EVERY_SECONDS),
        ):
            threading.Thread(target=_repeat, args=(job, seconds), daemon=True).start()

    def _renew(self) -> None:
        # A Redis that is full has still answered, and restarting this worker would not help.
        with suppress(OutOfMemoryError):
            self._steps.leases.renew()
            for role in self._roles:
                announce(self._steps.redis, role)
        for role in self._roles:
            settings.heartbeat(role).touch()

    def _repair(self) -> None:
        # After Redis has been away every lease looks expired, so let live workers renew theirs
        # first: they may hold replies that are paid for. This deletion waits out the outage. A
        # ping would not, since a replica answers it.
        self._steps.redis.delete("reflexq:nothing")
        now, lease = time.monotonic(), self._steps.leases.seconds
        if now - self._last_repair > lease / 2:
            self._quiet_until = now + lease / 3
        self._last_repair = now
        if now >= self._quiet_until:
            publish(app, due_steps(self._steps.redis))


def _repeat(job: Callable[[], None], seconds: float) -> None:
    while True:
        try:
            job()
        except Exception as error:  # Whatever it was, leases and repair must go on.
            log.warning("The keeper will try again: %r", error)
        time.sleep(seconds)
