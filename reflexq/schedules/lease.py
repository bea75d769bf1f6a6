"""A lock that lets only one beat at a time run a schedule's firings, or send its notices.

It is not redis-py's `Lock`, whose expiry would lie far ahead once Redis's clock was set back.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import Redis, RedisError

from reflexq.pipelines.errors import Interrupted
from reflexq.schedules.keys import Duty, key_of, run


class Lease:
    def __init__(self, redis: Redis, name: str, duty: Duty, seconds: float) -> None:
        self.name = name
        self.key = key_of(name, duty)
        self.token = secrets.token_hex(8)
        self._redis = redis
        self._seconds = seconds

    def take(self) -> bool:
        return self._ask("take")

    def write(self, *command: str) -> None:
        """Raises `Interrupted` if another beat has taken over, or the schedule was deleted."""
        if not run(self._redis, "fenced", self.key, self.token, *command):
            raise Interrupted

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renews it for the length of the block, and then gives it up."""
        over = threading.Event()
        threading.Thread(target=self._renew, args=(over,), daemon=True).start()
        try:
            yield
        finally:
            over.set()
            with suppress(Interrupted):
                self.write("DEL", self.key)

    def _renew(self, over: threading.Event) -> None:
        while not over.wait(self._seconds / 4):
            with suppress(RedisError):
                self._ask("renew")

    def _ask(self, purpose: str) -> bool:
        lease = (self.key, self.token, round(self._seconds * 1000))
        return bool(run(self._redis, "lease", key_of(self.name), *lease, purpose))
