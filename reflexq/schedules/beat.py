"""`reflexq serve beat`: Celery beat, and in the same process the worker that takes its ticks."""

import logging
import threading
import time
from functools import cache
from typing import Any

from celery.beat import Scheduler, SchedulingError, Service
from celery.signals import worker_ready
from redis import RedisError

from reflexq.pipelines.errors import ReflexqError
from reflexq.schedules.beat_backend import BeatBackend
from reflexq.schedules.store import Store
from reflexq.schedules.ticks import tick
from reflexq.workers.app import app, consume, settings
from reflexq.workers.queues import queue_of

log = logging.getLogger(__name__)

_TICK = queue_of("schedules")
_TICK_SECONDS = 1


class SteadyScheduler(Scheduler):  # type: ignore[misc]
    """Uses the monotonic clock. Celery's scheduler stalls when the wall clock is set back."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._due: dict[str, float] = {}

    def tick(self) -> float:
        for name, entry in self.schedule.items():
            if time.monotonic() >= self._due.get(name, 0):
                self._due[name] = time.monotonic() + entry.schedule.seconds
                try:
                    self.apply_async(entry, advance=False)
                except SchedulingError as error:
                    log.warning("%s", error)
        return max(0, min(self._due.values()) - time.monotonic())


def run_beat() -> None:
    """Jobs that are under way at the end are cut short, and the next beat takes them up."""
    _backend()
    app.task(_on_tick, name=_TICK, shared=False, lazy=False, send_events=False, acks_late=False)
    app.conf.beat_schedule["schedules"] = {"task": _TICK, "schedule": _TICK_SECONDS}
    beat = Service(app, scheduler_cls=SteadyScheduler)
    worker_ready.connect(
        lambda **_: threading.Thread(target=beat.start, daemon=True).start(), weak=False
    )
    consume("beat", ["schedules"], threads=1)


@cache
def _backend() -> BeatBackend:
    return BeatBackend(settings)


def _on_tick() -> None:
    backend = _backend()
    try:
        settings.heartbeat("beat").touch()
        if backend.may_work:
            store = Store(backend.redis)
            store.announce_beat()
            tick(backend, store)
    except (RedisError, ReflexqError) as error:
        log.warning("The next tick will try again: %s", error)
