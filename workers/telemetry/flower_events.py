"""Sends Flower an event for each step, in place of Celery's own task events.

Celery's events carry only a step's message, which holds no task id, and they would report a step
that met an outage as a success. They also stay on once Flower has gone. Ours are sent only while
something listens.
"""

import time
from collections import deque
from typing import Any, Self

from celery import Celery
from kombu.connection import Connection
from redis import Redis

from reflexq.workers.ledger.runs.claim import Claim
from reflexq.workers.telemetry.report import StepReport

_MOST_BUFFERED = 10_000


class TaskEvents:
    """Buffers events, so that no step waits for Redis or fails on their account."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self.has_listener = False
        self._hostname = ""
        self._unsent: deque[tuple[str, dict[str, object]]] = deque(maxlen=_MOST_BUFFERED)

    def flush(self, redis: Redis) -> None:
        """Call this several times a second."""
        database = redis.get_connection_kwargs().get("db", 0)
        # Redis answers with the number of subscribers, and kombu's ignore an empty message.
        topic = f"/{database}.{self._app.conf.event_exchange}/task.multi"
        self.has_listener = bool(redis.publish(topic, ""))
        if self._unsent:
            with self._app.producer_or_acquire() as producer:
                self._dispatch(producer.connection)

    def send(self, kind: str, request: Any, **fields: object) -> None:
        self._hostname = request.hostname
        self._unsent.append(
            (f"task-{kind}", fields | {"uuid": request.id, "timestamp": time.time()})
        )

    def _dispatch(self, connection: Connection) -> None:
        dispatcher = self._app.events.Dispatcher(
            connection, self._hostname, buffer_group={"task"}, buffer_limit=_MOST_BUFFERED
        )
        for _ in range(len(self._unsent)):
            kind, fields = self._unsent.popleft()
            dispatcher.send(kind, **fields)
        dispatcher.flush(errors=False)


class StepEvents:
    """The events of one message. A stale message takes no lease, and sends none."""

    def __init__(self, events: TaskEvents, request: Any) -> None:
        self._events, self._request = events, request
        self._report: StepReport | None = None
        self._began = 0.0

    def claimed(self, claim: Claim, report: StepReport) -> None:
        if not self._events.has_listener:
            return
        self._report, self._began, request = report, time.monotonic(), self._request
        batch, _, step = claim.address
        # Flower's list cuts this short, and a batch's id is often the longest.
        ids = {"task": _plain(claim.task.id or ""), "trial": step.trial, "batch": batch}
        chained = {"root_id": request.root_id, "parent_id": request.parent_id}
        self._events.send(
            "received", request, name=request.task, args="()", kwargs=repr(ids), **chained
        )
        self._events.send("started", request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if (report := self._report) is None:
            return
        if failure := report.failure or (error and type(error).__name__):
            self._events.send("failed", self._request, exception=failure, traceback="")
        else:
            runtime = time.monotonic() - self._began
            self._events.send("succeeded", self._request, result=report.outcome, runtime=runtime)


def _plain(task_id: str) -> str:
    """Flower may not escape what it shows, so nothing in an id may read as markup."""
    return "".join(one if one.isalnum() or one in " -_./:#" else "_" for one in task_id[:100])
