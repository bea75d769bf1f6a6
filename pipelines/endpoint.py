"""One call to an OpenAI-compatible endpoint, and what each way of failing means for the batch."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import lru_cache
from http.client import HTTPException
from math import isfinite
from typing import Any

from reflexq.pipelines.completions import read_reply
from reflexq.pipelines.errors import (
    Blocked,
    Misconfigured,
    PushedBack,
    ReflexqError,
    TaskFault,
    TooLong,
    Unavailable,
)
from reflexq.pipelines.providers import Kind
from reflexq.pipelines.records import Reply
from reflexq.pipelines.text import shorten, well_formed
from reflexq.pipelines.transport import Connections, Oversized, Response

_SPENT_QUOTA = (
    "insufficient_quota",
    "credit_balance",
    "billing_not_active",
    "spend_limit_exceeded",
)
_BAD_PROMPT = ("content_filter", "content_policy_violation")
_BAD_SETTING = ("model_not_found", "unsupported_parameter", "unsupported_value")
_CHECK_SETTINGS = "Check the model's name and its options."


class RequestFailed(Unavailable):
    """The endpoint is there but failed on this request, which may be the prompt's fault."""


class TimedOut(RequestFailed):
    """No whole reply came in time."""


class Refused(Misconfigured):
    """A refusal that does not say whether the prompt or the settings are at fault."""

    def __init__(self, refusal: str, advice: str) -> None:
        super().__init__(f"{refusal} {advice}")
        self.refusal = refusal


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str | None = field(default=None, repr=False)
    how_to_pair: str = "Set OPENAI_API_KEY."
    """What to tell the user if the endpoint wants a key and there is none."""
    kind: Kind = "gateway"
    key_env: str = "OPENAI_API_KEY"
    """Where the key came from, for messages."""
    key_header: str | None = None
    """Carries the key in place of `Authorization`."""
    headers: tuple[tuple[str, str], ...] = ()

    def complete(self, request: Mapping[str, Any], timeout: float) -> Reply:
        """Send one chat request, once. Retrying is up to the ledger, which outlives us."""
        response = self._post(request, timeout)
        if response.status != 200:
            raise self._meaning_of(response)
        text = response.body.decode(errors="replace")
        try:
            return read_reply(json.loads(text), request)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            sample = self._redact(text)
            raise RequestFailed(f"{self.url} sent no chat completion, but: {sample}") from None

    def _post(self, request: Mapping[str, Any], timeout: float) -> Response:
        body, deadline = json.dumps(request).encode(), time.monotonic() + timeout
        try:
            return _connections(self.url).post(body, self._headers(), deadline)
        except TimeoutError:
            raise TimedOut(f"{self.url} gave no reply within {timeout:g} s.") from None
        except Oversized:
            raise TaskFault(f"{self.url} sent a reply of more than 16 MB.") from None
        except (OSError, HTTPException, ValueError) as error:
            raise Unavailable(f"Cannot reach {self.url}: {self._redact(str(error))}") from None

    def _headers(self) -> dict[str, str]:
        key = (self.key or "none").strip()
        if not (key.isascii() and key.isprintable()):
            raise Blocked(f"The key has a character that no key has. Check {self.key_env}.")
        name = self.key_header or ("api-key" if self.kind == "azure" else None)
        login = {name: key} if name else {"Authorization": f"Bearer {key}"}
        usual = {"Content-Type": "application/json", "User-Agent": "reflexq"}
        return usual | dict(self.headers) | login

    def _meaning_of(self, response: Response) -> ReflexqError:
        status, signs = response.status, response.body.decode(errors="replace")
        said = signs
        with suppress(ValueError, LookupError, TypeError):
            said = str(json.loads(signs)["error"]["message"])
        message = f"{self.url} answered {status}: {self._redact(said)}"
        retry_after = _retry_after(response.headers)
        if "context_length_exceeded" in signs or status == 413:
            return TooLong(message)
        if status in (429, 503, 529) and not any(sign in signs for sign in _SPENT_QUOTA):
            return PushedBack(message, retry_after=retry_after)
        if status == 402 or any(sign in signs for sign in _SPENT_QUOTA):
            return Blocked(f"{message} Check the account's balance.")
        if any(sign in signs for sign in _BAD_PROMPT):
            return TaskFault(message)
        if status == 409:
            return Unavailable(message, retry_after=retry_after)
        if status == 408 or status >= 500:
            return RequestFailed(message, retry_after=retry_after)
        keyless = None if self.key else f"No key was sent. {self.how_to_pair}"
        if status == 401:
            return Blocked(f"{message} {keyless or f'Check {self.key_env}.'}")
        if status == 403:
            return Refused(message, keyless or "Check what the key is allowed to use.")
        if status in (404, 405):
            return Misconfigured(f"{message} Check the model's name and the base URL.")
        if any(sign in signs for sign in _BAD_SETTING):
            return Misconfigured(f"{message} {_CHECK_SETTINGS}")
        return Refused(message, _CHECK_SETTINGS)

    def _redact(self, text: str) -> str:
        """Servers echo keys in their errors, and errors are stored."""
        text = well_formed(text.replace(self.key, "[key]") if self.key else text)
        text = shorten(" ".join(text.split()), 400)
        return text if text.endswith((".", "。")) else f"{text}."


@lru_cache(maxsize=64)
def _connections(url: str) -> Connections:
    return Connections(f"{url.rstrip('/')}/chat/completions")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if isfinite(seconds := float(headers[name]) * unit):
                return max(0.0, seconds)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
