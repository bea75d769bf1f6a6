"""Translates a chat to and from OpenAI's Responses API, which some models need for tools."""

from collections.abc import Mapping
from typing import Any

from reflexq.pipelines.models.token_estimates import reply_limit

REASONING = "reasoning_items"
"""The key under which an assistant's message carries the encrypted reasoning behind it."""

_CHAT_ONLY = (
    *("messages", "max_tokens", "max_completion_tokens", "reasoning_effort", "response_format"),
    *("verbosity", "seed", "stop", "presence_penalty", "frequency_penalty", "logprobs"),
)
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}


def as_request(chat: Mapping[str, Any]) -> dict[str, Any]:
    """The provider is asked to store nothing, so the reasoning travels with the messages."""
    text = {"format": _flat(chat.get("response_format")), "verbosity": chat.get("verbosity")}
    effort = chat.get("reasoning_effort")
    fields = {
        "store": False,
        "include": ["reasoning.encrypted_content"],
        **{name: value for name, value in chat.items() if name not in _CHAT_ONLY},
        "input": [item for message in chat["messages"] for item in _items(message)],
        # Unlike a chat, this API holds a function to the strict subset of JSON Schema by default.
        "tools": [{"strict": False, **_flat(tool)} for tool in chat.get("tools", ())] or None,
        "tool_choice": _flat(chat.get("tool_choice")),
        "max_output_tokens": reply_limit(chat),
        "reasoning": {"effort": effort} if effort else chat.get("reasoning"),
        "text": {name: value for name, value in text.items() if value} or None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _flat(field: Any) -> Any:
    """A chat nests a tool's or a format's details under the name of its type."""
    if not isinstance(field, dict):
        return field
    return {"type": field.get("type"), **field.get(field.get("type"), field)}


def _items(message: Mapping[str, Any]) -> list[Any]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        call_id = message["tool_call_id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    if isinstance(content, list):
        content = [_part(part) for part in content]
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls", ())
    ]
    said = [{"role": role, "content": content}] if content else []
    return [*message.get(REASONING, ()), *said, *calls]


def _part(part: Mapping[str, Any]) -> dict[str, Any]:
    if "image_url" in part:
        return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
    return {**part, "type": f"input_{part['type']}"}


def as_completion(response: Any) -> dict[str, Any]:
    def of_type(kind: str) -> list[Any]:
        return [item for item in response["output"] if item["type"] == kind]

    parts = [part for item in of_type("message") for part in item["content"]]
    message = {
        "content": "".join(part.get("text", "") for part in parts),
        "refusal": "".join(part.get("refusal", "") for part in parts),
        "tool_calls": [{"id": one["call_id"], "function": one} for one in of_type("function_call")],
        REASONING: [item for item in of_type("reasoning") if item.get("encrypted_content")],
    }
    ending = "stop"
    if (status := response.get("status", "completed")) not in ("completed", "incomplete"):
        raise ValueError(f"The response is {status}.")
    if status == "incomplete":
        # Whatever stopped it, it is billed, and what came is not the whole reply.
        ending = _FINISH_REASONS.get(
            (response.get("incomplete_details") or {}).get("reason", ""), "length"
        )
    usage = response.get("usage") or {}
    return {
        "choices": [{"message": message, "finish_reason": ending}],
        "usage": {
            "prompt_tokens": usage.get("input_tokens"),
            "prompt_tokens_details": usage.get("input_tokens_details"),
            "completion_tokens": usage.get("output_tokens"),
        },
    }
