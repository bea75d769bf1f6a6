"""Keeps a worker consuming through a Redis that restarts, goes silent or is full.

These wrap methods of kombu 5.7, some of them private. They can afford to skip kombu's bookkeeping
in Redis, since the ledger repairs a message that is lost and ignores one that comes twice.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partialmethod
from typing import Any

from kombu import Connection
from kombu.transport import virtual
from kombu.transport.redis import Channel, QoS
from redis import OutOfMemoryError, RedisError

Method = Callable[..., Any]


@cache
def install() -> None:
    for owner, name, wrapper in (
        (Channel, "close", _close_despite_dead_connection),
        (Channel, "_queue_bind", _skip_if_full),
        (QoS, "restore_visible", _skip_if_full),
        (QoS, "append", _take_even_if_full),
        (QoS, "ack", _free_the_slot_regardless),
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
    """A worker makes these writes as it starts. Steps go straight to queues, by no binding."""
    with suppress(OutOfMemoryError):
        write(owner, *arguments, **keywords)


def _take_even_if_full(qos: Any, append: Method, message: Any, delivery_tag: str) -> None:
    """A message is copied to Redis as it is taken. If that is refused, the worker exits."""
    try:
        append(qos, message, delivery_tag)
    except OutOfMemoryError:
        virtual.QoS.append(qos, message, delivery_tag)


def _free_the_slot_regardless(qos: Any, ack: Method, delivery_tag: str) -> None:
    """An acknowledgement that fails would keep its slot for as long as the channel lasts."""
    try:
        ack(qos, delivery_tag)
    except RedisError:
        virtual.QoS.ack(qos, delivery_tag)


def _reconnect_promptly(connection: Any, ensure: Method, *arguments: Any, **keywords: Any) -> Any:
    """Tries are otherwise up to 30 s apart, and Celery has no setting for that."""
    waits = {"interval_start": 1, "interval_step": 0.5, "interval_max": 1}
    return ensure(connection, *arguments, **waits | keywords)
