"""A scripted stand-in for a model, to test tasks, checks and set-ups without paying for one."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from reflexq.local_model.chat_server import ChatServer, Failure, Reply, Request
from reflexq.pipelines.keywords import checking_keywords

__all__ = ["Ending", "Failure", "Request", "Scored", "ScriptedEndpoint", "ToolCall"]


class ToolCall(NamedTuple):
    """A native call of a tool. Text as `arguments` is sent as it is, to stage malformed JSON."""

    name: str
    arguments: dict[str, Any] | str


class Ending(NamedTuple):
    """A reply with a `finish_reason` of its own, such as "length" or "content_filter"."""

    text: str
    finish_reason: str


class Scored(NamedTuple):
    """A reply with a log-probability, which is sent as its one token's if the request asks."""

    text: str
    logprob: float


Outcome = str | Ending | Scored | Failure | ToolCall | list[ToolCall]


@checking_keywords
class ScriptedEndpoint:
    """An OpenAI-compatible endpoint on loopback that serves for the length of a `with` block.

    `script` gives the reply to each request, or is the one reply to all of them. It is called on
    a thread of its own, after `latency` seconds, and may block. If it raises, the request is
    answered 500 and the first such exception is raised again when the block ends. With `api_key`,
    any other key is answered 401.
    """

    def __init__(
        self,
        script: str | Callable[[Request], Outcome],
        latency: float = 0.0,
        api_key: str | None = None,
        port: int = 0,
    ) -> None:
        self._script = (lambda _: script) if isinstance(script, str) else script
        self._latency, self._api_key, self._port = latency, api_key, port
        self._lock = threading.Lock()
        self._requests: list[Request] = []
        self._errors: list[BaseException] = []
        self._in_flight = self._peak_in_flight = 0

    @property
    def url(self) -> str:
        """The base URL, ending in `/v1`. It is known once the `with` block has begun."""
        return self._server.url

    @property
    def requests(self) -> list[Request]:
        """Every request so far, in order of arrival, those with a refused key included."""
        return self._requests.copy()

    @property
    def peak_in_flight(self) -> int:
        """The most requests that were being answered at one time."""
        return self._peak_in_flight

    def __enter__(self) -> Self:
        self._server = ChatServer(
            self._answer,
            model="scripted",
            port=self._port,
            api_key=self._api_key,
            observe=self._requests.append,
        )
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()
        if self._errors:
            raise self._errors[0]

    def _answer(self, request: Request) -> Reply | Failure:
        try:
            with self._counted():
                if self._latency:
                    time.sleep(self._latency)
                return _with_usage(request, self._script(request))
        except BaseException as error:  # pytest.fail raises no Exception.
            self._errors.append(error)
            return Failure(500, f"The script raised {error!r}")

    @contextmanager
    def _counted(self) -> Iterator[None]:
        with self._lock:
            self._in_flight += 1
            self._peak_in_flight = max(self._peak_in_flight, self._in_flight)
        try:
            yield
        finally:
            with self._lock:
                self._in_flight -= 1


def _with_usage(request: Request, outcome: Outcome) -> Reply | Failure:
    if isinstance(outcome, Failure):
        return outcome
    read = math.ceil(len(request.text) / 4)
    if isinstance(outcome, Scored):
        return Reply(outcome.text, read, math.ceil(len(outcome.text) / 4), logprobs=[outcome])
    if isinstance(outcome, str | Ending):
        text, reason = (outcome, "stop") if isinstance(outcome, str) else outcome
        return Reply(text, read, math.ceil(len(text) / 4), reason)
    calls = outcome if isinstance(outcome, list) else [outcome]
    if not all(isinstance(call, ToolCall) for call in calls):
        raise TypeError(
            f"A script returns a string, Ending, Scored, Failure or ToolCalls, not {outcome!r}."
        )
    sent = [_as_sent(f"call_{len(request.messages)}_{n}", call) for n, call in enumerate(calls)]
    return Reply("", read, math.ceil(len(json.dumps(calls)) / 4), "tool_calls", sent)


def _as_sent(id: str, call: ToolCall) -> dict[str, Any]:
    text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    return {"id": id, "type": "function", "function": {"name": call.name, "arguments": text}}
