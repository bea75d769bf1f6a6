"""One call to an OpenAI-compatible endpoint, and what each way of failing means for the batch."""

import json
import logging
import ssl
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from reflexq.pipelines.errors import (
    Blocked,
    Misconfigured,
    PushedBack,
    ReflexqError,
    TaskFault,
    TooLong,
    Unavailable,
)
from reflexq.pipelines.models import entra, ollama, responses_api, workarounds
from reflexq.pipelines.models.completions import read_reply
from reflexq.pipelines.models.embeddings import vectors_in
from reflexq.pipelines.models.error_replies import ErrorReply, error_reply_in
from reflexq.pipelines.models.providers import PROVIDERS, Cause, Kind
from reflexq.pipelines.models.token_estimates import prompt_tokens, reply_limit
from reflexq.pipelines.models.truncation import TruncationDetector
from reflexq.pipelines.replies import Reply
from reflexq.pipelines.text import shorten, well_formed

if TYPE_CHECKING:
    from httpx2 import Response

_CHECK_SETTINGS = "Check the model's name and its options."
_BY_STATUS: dict[int, Cause] = {
    402: "quota",
    404: "model",
    405: "model",
    413: "too long",
    429: "overload",
    503: "overload",
    529: "overload",
}

log = logging.getLogger(__name__)

_Model = tuple[str, str, int]
"""A URL, a model's name, and the hash of a request's variant."""

_refused: dict[_Model, frozenset[str]] = {}
"""What each model has refused this process, by the names in `workarounds`."""


class RequestFailed(Unavailable):
    """The endpoint is there but failed on this request, which may be the prompt's fault."""


class TimedOut(RequestFailed):
    """No whole reply came in time. The provider may still bill the call."""

    def __init__(self, message: str, estimate: Reply | None = None) -> None:
        super().__init__(message)
        self.estimate = estimate or Reply(text="")
        """The call's tokens, had its reply run to the request's limit."""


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
    api_version: str | None = None
    """For Azure's URLs that name a deployment."""

    def complete(self, request: Mapping[str, Any], timeout: float) -> Reply:
        """Get one reply. Retries are left to the ledger, which outlives the worker.

        If its prompt may have been cut, the reply is `ProbedReply`, and can hold a `fault`.
        """
        if signed_in := self._signed_in():
            return signed_in.complete(request, timeout)
        reply, is_ollama = self._ask(request, timeout)
        if not (is_ollama or PROVIDERS[self.kind].may_cut_prompts):
            return reply
        model = request["model"]
        is_ollama = (is_ollama or self.kind == "ollama") and not ollama.is_hosted(self.url, model)
        window = ollama.window_of(self.url, model, self._headers()) if is_ollama else None
        probe = partial(self._probe, timeout=timeout)
        return _detector(self.url, model).checked(request, reply, probe, window, is_ollama)

    def embed(self, model: str, texts: Sequence[str], timeout: float) -> list[list[float]]:
        if signed_in := self._signed_in():
            return signed_in.embed(model, texts, timeout)
        # OpenAI refuses an empty text, and not every server can send base64.
        body = {"model": model, "input": [t or " " for t in texts], "encoding_format": "float"}
        try:
            response = self._send("/embeddings", body, timeout)
            if isinstance(document := self._document_in(response), ErrorReply):
                raise self._meaning_of(document, {"messages": texts})
        except TimeoutError:
            raise Unavailable(f"{self.url} gave no vectors within {timeout:g} s.") from None
        if (vectors := vectors_in(document, len(texts))) is None:
            sample = self._redact(response.content.decode(errors="replace"))
            raise Unavailable(f"{self.url} sent no vector for each text, but: {sample}")
        return vectors

    def _signed_in(self) -> "Endpoint | None":
        """With a token in place of the key, if that asks for one."""
        if self.kind != "azure" or self.key != entra.KEY:
            return None
        role = "the worker's Azure role"
        return replace(self, key=entra.token(), key_header="authorization", key_env=role)

    def _probe(self, request: Mapping[str, Any], timeout: float) -> Reply:
        return self._ask(request, timeout)[0]

    def _ask(self, request: Mapping[str, Any], timeout: float) -> tuple[Reply, bool]:
        """Also says whether Ollama signed the reply.

        A request is sent again only to work around something that the model refused.
        """
        # Before the clock starts, since the first import takes a second.
        import_module("reflexq.pipelines.models.sdk")
        deadline = time.monotonic() + timeout
        model = (self.url, request["model"], hash(workarounds.variant_of(request)))
        refused = _refused.get(model, frozenset())
        while True:
            sent = workarounds.adapted(request, PROVIDERS[self.kind].token_limit, refused)
            is_chat = workarounds.CHAT_API not in refused
            response = self._post(sent, is_chat, deadline, timeout)
            outcome = self._outcome(response, sent, is_chat)
            if isinstance(outcome, Reply):
                break
            if (name := workarounds.refused_in(outcome, sent)) is None or name in refused:
                raise self._meaning_of(outcome, sent)
            refused |= {name}
        _remember(model, refused)
        if "stop" in refused or not is_chat:
            outcome = workarounds.stopped(outcome, request.get("stop") or [])
        return outcome, bool(ollama.SIGNATURE.search(response.content))

    def _post(
        self, request: Mapping[str, Any], is_chat: bool, deadline: float, timeout: float
    ) -> "Response":
        path = "/chat/completions" if is_chat else "/responses"
        body = request if is_chat else responses_api.as_request(request)
        try:
            return self._send(path, body, max(deadline - time.monotonic(), 0.001))
        except TimeoutError:
            message = f"{self.url} gave no reply within {timeout:g} s."
            raise TimedOut(message, _run_to_limit(request)) from None

    def _send(self, path: str, body: Mapping[str, Any], seconds: float) -> "Response":
        """Leaves a `TimeoutError` to the caller."""
        from reflexq.pipelines.models import sdk

        try:
            return sdk.send(self.url, path, body, self._headers(), seconds, self.api_version)
        except TimeoutError:
            raise
        except sdk.Oversized:
            raise TaskFault(f"{self.url} sent a reply of more than 16 MB.") from None
        except ssl.SSLCertVerificationError as error:
            raise Blocked(
                f"The certificate of {self.url} is not trusted: {self._redact(str(error))} For an "
                "authority of your own, start the workers with SSL_CERT_FILE."
            ) from None
        except (OSError, ValueError) as error:
            raise Unavailable(f"Cannot reach {self.url}: {self._redact(str(error))}") from None

    def _headers(self) -> dict[str, str]:
        # Some servers that check no key still want one.
        key = (self.key or "").strip() or "none"
        if not (key.isascii() and key.isprintable()):
            raise Blocked(f"The key has a character that no key has. Check {self.key_env}.")
        carrier = (self.key_header or PROVIDERS[self.kind].key_header).lower()
        return {
            **{name.lower(): value for name, value in self.headers},
            carrier: f"Bearer {key}" if carrier == "authorization" else key,
        }

    def _document_in(self, response: "Response") -> Any:
        """Or an `ErrorReply`."""
        if 300 <= response.status_code < 400:
            place = self._redact(response.headers.get("location", "another URL").partition("?")[0])
            raise Misconfigured(f"{self.url} redirects to {place} Give the final base URL.")
        document = _parsed(response.content)
        return error_reply_in(response.status_code, response.headers, document) or document

    def _outcome(
        self, response: "Response", request: Mapping[str, Any], is_chat: bool
    ) -> Reply | ErrorReply:
        if isinstance(document := self._document_in(response), ErrorReply):
            return _run_to_limit(request) if document.cause(request) == "cut off" else document
        try:
            return read_reply(
                document if is_chat else responses_api.as_completion(document), request
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            sample = self._redact(response.content.decode(errors="replace"))
            raise RequestFailed(f"{self.url} sent no chat completion, but: {sample}") from None

    def _meaning_of(self, error_reply: ErrorReply, request: Mapping[str, Any]) -> ReflexqError:
        message = f"{self.url} answered {error_reply.status}: {self._redact(error_reply.message)}"
        match error_reply.cause(request) or _BY_STATUS.get(error_reply.status):
            case "filter":
                return TaskFault(f"{message} Its content filter refused the prompt.")
            case "too long":
                return TooLong(message)
            case "quota":
                return Blocked(f"{message} Check the account's balance.")
            case "model":
                return Misconfigured(f"{message} {PROVIDERS[self.kind].if_no_model}")
            case "setting":
                return Misconfigured(f"{message} {_CHECK_SETTINGS}")
            case "overload":
                return PushedBack(message, retry_after=error_reply.retry_after)
        return self._without_a_cause(error_reply, message)

    def _without_a_cause(self, error_reply: ErrorReply, message: str) -> ReflexqError:
        keyless = None if self.key else f"No key was sent. {self.how_to_pair}"
        if error_reply.status == 401:
            return Blocked(f"{message} {keyless or f'Check {self.key_env}.'}")
        if error_reply.status == 403:
            return Refused(message, keyless or "Check what the key is allowed to use.")
        if error_reply.status == 407:
            return Blocked(f"{message} Check the login in the proxy's URL.")
        if error_reply.status == 409:
            return Unavailable(message, retry_after=error_reply.retry_after)
        if error_reply.status == 408 or error_reply.status >= 500:
            return RequestFailed(message, retry_after=error_reply.retry_after)
        return Refused(message, _CHECK_SETTINGS)

    def _redact(self, text: str) -> str:
        """Servers echo keys in their errors, and errors are stored."""
        if key := (self.key or "").strip():
            text = text.replace(key, "[key]")
        text = shorten(" ".join(well_formed(text).split()), 400) or "(nothing)"
        return text if text.endswith((".", "。")) else f"{text}."


@lru_cache(maxsize=256)
def _detector(url: str, model: str) -> TruncationDetector:
    return TruncationDetector(url)


def _parsed(body: bytes) -> Any:
    text = body.decode(errors="replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _run_to_limit(request: Mapping[str, Any]) -> Reply:
    read, written = prompt_tokens(request), reply_limit(request) or 0
    return Reply(text="", cut_off=True, input_tokens=read, output_tokens=written)


def _remember(model: _Model, refused: frozenset[str]) -> None:
    """Only once a reply has shown that these were what stood in the way."""
    for name in sorted(refused - _refused.get(model, frozenset())):
        _refused[model] = _refused.get(model, frozenset()) | {name}
        remedy = workarounds.REMEDIES.get(name, "it is left out")
        log.warning("%s at %s refuses %s, so %s.", model[1], model[0], name, remedy)
