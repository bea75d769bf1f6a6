"""Asks a model so that a reply, once paid for, is never bought again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from reflexq.pipelines.prompts import Message
from reflexq.pipelines.records import Reply

ATTEMPTS = 3


class Journal(Protocol):
    """Where one step keeps its replies, so that they outlive the worker."""

    def recorded(self, key: str) -> Reply | None: ...

    def record(self, key: str, reply: Reply) -> None: ...


@dataclass
class Caller:
    """Makes the model calls of one step. Run again, the step gets the same replies for nothing."""

    send: Callable[[Mapping[str, Any]], Reply]
    request: Mapping[str, Any]
    journal: Journal
    trial: int
    calls: int = 0
    tokens: int = 0

    def __call__(self, messages: list[Message]) -> Reply:
        self.calls += 1
        for attempt in range(ATTEMPTS):
            key = f"{self.calls}.{attempt}"
            reply = self.journal.recorded(key)
            if reply is None:
                reply = self.send({**self._seeded(attempt), "messages": messages})
                # Record before looking: the reply is paid for even if it is of no use.
                self.journal.record(key, reply)
            self.tokens += reply.input_tokens + reply.output_tokens
            if not reply.is_empty:
                break
        assert reply is not None
        return reply

    def _seeded(self, attempt: int) -> Mapping[str, Any]:
        """With the same seed, asking again would only repeat the reply that has just failed."""
        seed = self.request.get("seed")
        if not isinstance(seed, int):
            return self.request
        return {**self.request, "seed": seed + (self.trial - 1) * ATTEMPTS + attempt}
