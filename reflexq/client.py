"""The way in from Python."""

import logging
import os
from contextlib import suppress
from typing import Any, Self

from redis import RedisError

from reflexq.backend import Backend
from reflexq.batch import Batch, find_batch
from reflexq.namespace import Memory
from reflexq.spool import Tasks
from reflexq.submission import submission
from reflexq.workers.settings import load_settings

log = logging.getLogger(__name__)


class Client:
    """Submits batches and finds them again.

    It uses the Redis at `redis_url` or REFLEXQ_REDIS_URL. With neither, it starts or joins the
    local stack under `home` or REFLEXQ_HOME, and holds it until `close` or the end of this process.
    """

    def __init__(
        self, *, redis_url: str | None = None, home: str | os.PathLike[str] | None = None
    ) -> None:
        self._backend = Backend(load_settings(redis_url=redis_url, home=home))
        self._submitted: list[Batch] = []

    def submit(
        self, tasks: Tasks, *, batch_id: str | None = None, limit: int | None = None, **options: Any
    ) -> Batch:
        """Start a batch and return at once. The same `batch_id` and tasks resume that batch.

        `tasks` is any iterable of `Task` or dict, or the path of a JSON Lines file. If any of them
        is invalid, raises `InputError` and submits none. docs/options.md lists the `options`,
        such as `model`, `base_url`, `max_trials`, `memory` and `namespace`.
        """
        with submission(self._backend, tasks, options, batch_id, limit) as checked:
            batch = checked.start()
        self._submitted.append(batch)
        return batch

    def batch(self, batch_id: str) -> Batch:
        """Reattach to a batch, from this process or any other."""
        return find_batch(self._backend, batch_id)

    def memory(self, namespace: str = "default") -> Memory:
        """A namespace's lessons: to read, to curate, or to use in an agent of your own."""
        return Memory(self._backend, namespace)

    def close(self) -> None:
        """Let go of the local stack, which stops unless something else holds it."""
        submitted, self._submitted = self._submitted, []
        running: list[str] = []
        if self._backend.is_local:
            with suppress(RedisError):
                running = [batch.id for batch in submitted if batch.status().state == "running"]
        if self._backend.close() and running:
            log.warning(
                "The local stack has stopped with work left in %s. It goes on when a client waits "
                "for it, or under `reflexq up`.",
                ", ".join(dict.fromkeys(running)),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
