"""Connects to the Redis that holds the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from redis import BlockingConnectionPool, Redis, RedisError
from redis.backoff import ConstantBackoff
from redis.exceptions import MasterDownError, ReadOnlyError
from redis.retry import Retry

from reflexq.pipelines.errors import ReflexqError, Unavailable

FORMAT_VERSION = 1
# A worker with a reply in hand waits this long for Redis to come back, since the reply is paid for.
WORKER_PATIENCE_SECONDS = 3600


def connect(url: str, *, patience: int) -> Redis:
    """Fails at once if Redis is not there. Later outages are sat out for `patience` seconds.

    A command that is retried may already have run, so every write must be safe to repeat.
    """
    try:
        with Redis.from_url(
            url, decode_responses=True, retry=Retry(ConstantBackoff(0), 0)
        ) as probe:
            # A full Redis refuses even a write that would change nothing.
            if not probe.exists("reflexq:format"):
                probe.set("reflexq:format", FORMAT_VERSION, nx=True)
            stored = probe.get("reflexq:format")
    except (RedisError, ValueError) as error:
        raise Unavailable(f"Cannot use Redis at {without_login(url)}: {error}") from None
    if stored != str(FORMAT_VERSION):
        raise ReflexqError(
            f"The ledger at {without_login(url)} has format {stored!s}, and this version of "
            f"reflexq reads format {FORMAT_VERSION}. Upgrade reflexq."
        )
    pool = BlockingConnectionPool.from_url(
        url,
        decode_responses=True,
        max_connections=16,
        timeout=None,
        retry=reconnecting(retries=patience * 2, wait=0.5),
    )
    return Redis.from_pool(pool)


def reconnecting(*, retries: int, wait: float) -> Retry:
    """Each retry opens a new connection, which after a failover reaches the new primary."""
    retry = Retry(ConstantBackoff(wait), retries)
    retry.update_supported_errors([ReadOnlyError, MasterDownError])
    return retry


@contextmanager
def explaining_redis() -> Iterator[None]:
    """Users catch our errors, and should not need to know the library's."""
    try:
        yield
    except RedisError as error:
        raise Unavailable(f"Redis failed: {error} `reflexq doctor` may say why.") from None


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
