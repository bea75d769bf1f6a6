"""Reads what an endpoint says went wrong, in any of the shapes that servers give it."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from math import isfinite
from typing import Any, NamedTuple

from reflexq.pipelines.models.providers import ERROR_PATTERNS, Cause

_ABORTED = {"error": 502, "abort": 502, "aborted": 502, "insufficient_system_resource": 503}
"""Finish reasons that leave a fragment, and the status that each amounts to."""
_STOPS_THE_BATCH = ("quota", "model", "setting")


class ErrorReply(NamedTuple):
    status: int
    """For an error inside a 200, the status that it names, or else 502."""
    message: str
    """It may quote the API key."""
    codes: str
    retry_after: float | None

    def cause(self, request: Mapping[str, Any]) -> Cause | None:
        if self.status == 402 and self.retry_after is not None:
            # OpenRouter's calls in flight have reserved the balance, and will give it back.
            return "overload"
        said, prompt = self.message.lower(), str(request["messages"]).lower()
        for cause, signs in ERROR_PATTERNS.items():
            for sign in signs:
                # Some errors quote the prompt, and one task's words must not stop the others.
                may_be_quoted = cause in _STOPS_THE_BATCH and sign in prompt
                if sign in self.codes or (sign in said and not may_be_quoted):
                    return cause
        return None


def error_reply_in(status: int, headers: Mapping[str, str], document: Any) -> ErrorReply | None:
    """`document` is the body: parsed if it is JSON, and otherwise its text."""
    is_success = 200 <= status < 300
    error = _error_in_success(document) if is_success else _error_in(document)
    if error is None:
        return None
    fields = error if isinstance(error, dict) else {"message": error}
    if is_success:
        named = str(fields.get("code"))
        status = int(named) if named in map(str, range(400, 600)) else 502
    codes = [fields.get("code"), fields.get("type"), _inner(fields, "details", "error_code")]
    codes.append(_inner(fields, "metadata", "error_type"))
    return ErrorReply(status, _message_of(fields), str(codes).lower(), _retry_after(headers))


def _error_in(document: Any) -> Any:
    if isinstance(document, list) and document:
        document = document[0]
    return (isinstance(document, dict) and document.get("error")) or document or ""


def _error_in_success(document: Any) -> Any:
    """A gateway sends its 200 before the model has finished, so a failure can only follow it."""
    if not isinstance(document, dict):
        return None
    choices = document.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if not isinstance(choice, dict):
        return document.get("error") or None
    if status := _ABORTED.get(ending := str(choice.get("finish_reason"))):
        aborted = {"code": status, "message": f"The reply was broken off ({ending})."}
        return choice.get("error") or document.get("error") or aborted
    return choice.get("error") or None


def _message_of(fields: dict[str, Any]) -> str:
    own = fields.get("message", fields.get("detail", fields))
    # OpenRouter's own message may be only "Provider returned error".
    parts = filter(None, (own, _inner(fields, "metadata", "raw")))
    return " ".join(
        part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in parts
    )


def _inner(fields: dict[str, Any], outer: str, name: str) -> Any:
    return fields[outer].get(name) if isinstance(fields.get(outer), dict) else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, in_a_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if isfinite(seconds := float(headers[name]) / in_a_second):
                return max(0.0, seconds)
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
