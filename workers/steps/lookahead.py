"""Embeds a batch's next tasks before they are admitted, so that no slot waits for a vector."""

import threading
import time
from contextlib import suppress

from redis import Redis, RedisError

from reflexq.memory.index.embedder import Embedder
from reflexq.memory.index.vectors import search_vectors
from reflexq.memory.store.keys import Condition
from reflexq.memory.store.lessons import LessonStore
from reflexq.pipelines.errors import ReflexqError
from reflexq.pipelines.options import Options
from reflexq.workers.ledger.admission.upcoming import take_upcoming
from reflexq.workers.ledger.keys import batch_key

# Few, since a trial that needs a vector now waits behind them.
_AT_ONCE = 8
_GATHER_SECONDS = 0.1


class Lookahead:
    def __init__(self, redis: Redis, embedder: Embedder) -> None:
        self._redis, self._embedder = redis, embedder
        self._following: set[str] = set()

    def follow(self, batch: str, options: Options) -> None:
        """Call this as a task begins. It returns at once."""
        if batch not in self._following:
            self._following.add(batch)
            threading.Thread(target=self._keep_ahead, args=(batch, options), daemon=True).start()

    def _keep_ahead(self, batch: str, options: Options) -> None:
        """A failure is left for the task's own step to meet, and to report."""
        running = Condition(batch_key(batch), "state", "running")
        store = LessonStore(self._redis, options.namespace, [running])
        try:
            # The embedder's thread raises `RuntimeError` once the worker is ending.
            with suppress(ReflexqError, RedisError, RuntimeError):
                # An empty memory is not searched, so its tasks may need no vectors.
                is_searched = store.size("examples") or store.size("lessons")
                while is_searched and (tasks := take_upcoming(self._redis, batch, _AT_ONCE)):
                    texts = [store.preambles.strip(task.prompt) for task in tasks]
                    search_vectors(self._embedder, store, texts)
                    if len(tasks) < _AT_ONCE:
                        time.sleep(_GATHER_SECONDS)
        finally:
            self._following.discard(batch)
