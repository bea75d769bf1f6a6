"""kombu's Redis transport, extended to outlast a Redis that is away, full or a replica.

Only public methods are overridden. tests/workers/test_broker.py covers each one.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from celery.app import amqp
from kombu.connection import Connection
from kombu.transport import TRANSPORT_ALIASES
from kombu.transport import redis as kombu_redis
from redis import OutOfMemoryError, Redis
from redis.client import PubSub

from reflexq.workers.ledger.connection import reconnecting


class _ControlSubscription(PubSub):
    """A full Redis refuses the subscription to remote control. Steps do not need it."""

    _was_refused = False

    def parse_response(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super().parse_response(*arguments, **keywords)  # type: ignore[no-untyped-call]
        except OutOfMemoryError:
            self._was_refused = True

    def check_health(self) -> None:
        """kombu calls this every `health_check_interval`."""
        if self._was_refused:
            self._was_refused = False
            self.psubscribe(*self.patterns)
        super().check_health()


class _Channel(kombu_redis.Channel):
    # The ledger repairs. On a lost connection kombu would dump the messages in hand to a new file.
    do_restore = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)  # type: ignore[no-untyped-call]
        self._publisher = Redis(connection_pool=self.pool)
        # Publishing would otherwise keep its connection to a Redis that has become a replica.
        self.pool.set_retry(reconnecting(retries=1, wait=0))

    def queue_bind(self, *arguments: Any, **keywords: Any) -> None:
        """A full Redis refuses to store a binding. Steps go straight to queues, and use none."""
        with suppress(OutOfMemoryError):
            super().queue_bind(*arguments, **keywords)  # type: ignore[no-untyped-call]

    @contextmanager
    def conn_or_acquire(self, client: Redis | None = None) -> Iterator[Redis]:
        """kombu would build a client for each message."""
        yield client or self._publisher

    @cached_property
    def subclient(self) -> PubSub:
        return _ControlSubscription(self.async_pool)


class Transport(kombu_redis.Transport):
    Channel = _Channel


# Celery's `broker_transport` setting would be ignored for a Unix socket's URL.
TRANSPORT_ALIASES.update(dict.fromkeys(("redis", "rediss"), f"{__name__}:Transport"))


class _Connection(Connection):
    def ensure_connection(self, *arguments: Any, **keywords: Any) -> Any:
        """A worker's tries are otherwise up to 30 s apart, and Celery has no setting for that."""
        waits = {"interval_start": 1, "interval_step": 0.5, "interval_max": 1}
        return super().ensure_connection(*arguments, **waits | keywords)  # type: ignore[no-untyped-call]


class Messaging(amqp.AMQP):  # type: ignore[misc]
    """For `Celery(amqp=...)`."""

    Connection = _Connection
