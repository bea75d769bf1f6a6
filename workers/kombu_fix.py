"""Keeps a worker alive through a Redis restart.

In kombu 5.7, closing a channel first finishes its pending BRPOP. On a dead connection that read
raises, Celery's reconnect is abandoned, and a worker with a free slot exits.
"""

from contextlib import suppress
from typing import Any

from kombu.transport.redis import Channel
from kombu.transport.virtual import Empty
from redis import RedisError


def install() -> None:
    channel_class: Any = Channel
    close = channel_class.close

    def close_despite_dead_connection(channel: Any) -> None:
        channel._closing = True
        if channel._in_poll:
            with suppress(Empty, RedisError, OSError):
                channel._brpop_read()
        close(channel)

    channel_class.close = close_despite_dead_connection
