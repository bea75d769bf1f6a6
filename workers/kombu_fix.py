"""Keeps a worker consuming through a Redis that restarts, goes silent or is full.

These wrap methods of kombu 5.7, some of them private.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partialmethod
from typing import Any

from kombu.connection import Connection
from kombu.transport import virtual
from kombu.transport.redis import Channel
from redis import OutOfMemoryError, RedisError

Method = Callable[..., Any]


@cache
def install() -> None:
    for owner, name, wrapper in (
        (Channel, "close", _close_despite_dead_connection),
        (Channel, "_queue_bind", _skip_if_full),
        (Channel, "_receive_one", _subscribe_later_if_full),
        (Connection, "ensure_connection", _reconnect_promptly),
    ):
        setattr(owner, name, partialmethod(wrapper, getattr(owner, name)))


def _close_despite_dead_connection(channel: Any, close: Method) -> None:
    """Closing first finishes a pending BRPOP. If that read raises, the worker exits."""
    channel._closing = True
    if channel._in_poll:
        with suppress(virtual.Empty, RedisError, OSError):
            channel._brpop_read()
    close(channel)


def _skip_if_full(owner: Any, write: Method, *arguments: Any, **keywords: Any) -> None:
    """A worker makes this write as it starts. Steps go straight to queues, by no binding."""
    with suppress(OutOfMemoryError):
        write(owner, *arguments, **keywords)


def _subscribe_later_if_full(channel: Any, receive: Method, client: Any) -> Any:
    """A full Redis refuses the subscription to remote control, and the worker would exit."""
    try:
        return receive(channel, client)
    except OutOfMemoryError:
        again = threading.Timer(5, setattr, (channel, "_in_listen", False))
        again.daemon = True
        again.start()


def _reconnect_promptly(connection: Any, ensure: Method, *arguments: Any, **keywords: Any) -> Any:
    """Tries are otherwise up to 30 s apart, and Celery has no setting for that."""
    waits = {"interval_start": 1, "interval_step": 0.5, "interval_max": 1}
    return ensure(connection, *arguments, **waits | keywords)
