"""One call to an OpenAI-compatible endpoint, and what each way of failing means for the batch."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import httpx2
import openai

from reflexq.pipelines.errors import Blocked, Misconfigured, ReflexqError, TaskFault, Unavailable
from reflexq.pipelines.providers import Kind
from reflexq.pipelines.records import Reply, ToolCall
from reflexq.pipelines.text import estimated_tokens, shorten, well_formed

_SPENT_QUOTA = (
    "insufficient_quota",
    "credit_balance",
    "billing_not_active",
    "spend_limit_exceeded",
)
_BAD_PROMPT = ("context_length_exceeded", "content_filter", "content_policy_violation")
_BAD_SETTING = ("model_not_found", "unsupported_parameter", "unsupported_value")
_CHECK_SETTINGS = "Check the model's name and its options."
_MAX_REPLY_BYTES = 16 * 2**20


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
        try:
            body = self._post(request, timeout)
        except openai.APIStatusError as error:
            raise self._meaning_of(error) from None
        except (openai.APITimeoutError, httpx2.TimeoutException, TimeoutError):
            raise TimedOut(f"{self.url} gave no reply within {timeout:g} s.") from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = self._redact(str(error.__cause__ or error))
            raise Unavailable(f"Cannot reach {self.url}: {cause}") from None
        try:
            return _read_reply(body, request)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            sample = self._redact(body.decode(errors="replace"))
            raise RequestFailed(f"{self.url} sent no chat completion, but: {sample}") from None

    def _post(self, request: Mapping[str, Any], timeout: float) -> bytes:
        # The SDK's timeout restarts with every byte, so a trickling reply needs a deadline of ours.
        deadline = time.monotonic() + timeout
        body = bytearray()
        with _client(self).chat.completions.with_streaming_response.create(
            model=request["model"],
            messages=request["messages"],
            extra_body=request,
            timeout=openai.Timeout(timeout, connect=min(timeout, 10)),
        ) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(body) > _MAX_REPLY_BYTES:
                    raise TaskFault(f"{self.url} sent a reply of more than 16 MB.")
        return bytes(body)

    def _meaning_of(self, error: openai.APIStatusError) -> ReflexqError:
        status = error.status_code
        said = error.body.get("message") if isinstance(error.body, dict) else error.body
        message = f"{self.url} answered {status}: {self._redact(str(said or error.message))}"
        signs, retry_after = f"{error.code} {error.type}", _retry_after(error.response.headers)
        if status == 402 or any(sign in signs for sign in _SPENT_QUOTA):
            return Blocked(f"{message} Check the account's balance.")
        if status == 413 or any(sign in signs for sign in _BAD_PROMPT):
            return TaskFault(message)
        if status in (409, 429, 503, 529):
            return Unavailable(message, retry_after=retry_after)
        if status == 408 or status >= 500:
            return RequestFailed(message, retry_after=retry_after)
        keyless = None if self.key else f"No key was sent. {self.how_to_pair}"
        if status == 401:
            return Blocked(f"{message} {keyless or 'Check OPENAI_API_KEY.'}")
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
def _client(endpoint: Endpoint) -> openai.OpenAI:
    # Given no key, the SDK would take the environment's and send it to any URL.
    return openai.OpenAI(base_url=endpoint.url, api_key=endpoint.key or "none", max_retries=0)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        return max(0.0, float(headers["retry-after"]))
    except (KeyError, ValueError):
        return None


def _read_reply(body: bytes, request: Mapping[str, Any]) -> Reply:
    completion = json.loads(body.decode(errors="replace"))
    choice = completion["choices"][0]
    content = _text_of(choice["message"].get("content") or choice["message"].get("refusal"))
    usage = completion.get("usage") or {}
    prompt = "".join(_text_of(message["content"]) for message in request["messages"])
    calls = [_read_call(*one) for one in enumerate(choice["message"].get("tool_calls") or ())]
    return Reply(
        text=well_formed(content),
        tool_calls=calls,
        cut_off=choice.get("finish_reason") == "length",
        input_tokens=_count(usage.get("prompt_tokens"), prompt),
        output_tokens=_count(
            usage.get("completion_tokens"), "".join([content, *(c.arguments for c in calls)])
        ),
    )


def _text_of(content: Any) -> Any:
    is_parts = isinstance(content, list)
    return "".join(part.get("text", "") for part in content) if is_parts else content or ""


def _read_call(number: int, call: Mapping[str, Any]) -> ToolCall:
    """Some servers leave out the id, or give the arguments as an object."""
    arguments = call["function"].get("arguments") or "{}"
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    texts = {"name": call["function"]["name"], "arguments": arguments}
    texts["id"] = call.get("id") or f"call_{number}"
    return ToolCall(**{name: well_formed(text) for name, text in texts.items()})


def _count(reported: object, text: str) -> int:
    """The endpoint's count. Where it gives none, an estimate, so that a budget still binds."""
    if isinstance(reported, int) and 0 <= reported < 2**32:
        return int(reported)
    return estimated_tokens(text)
