"""OpenAI Batch requests, for chat completions, responses or completions."""

from collections.abc import Mapping
from typing import Any

from reflexq.pipelines.errors import InputError
from reflexq.reading.json_lines import parse_json

_CONTENT = ("messages", "input", "prompt", "instructions")
_SYSTEM = ("system", "developer")


def as_task(row: Mapping[str, Any]) -> dict[str, Any]:
    """A request's settings are the batch's to give, so they only come back as metadata."""
    body = parse_json(row["body"]) if isinstance(row["body"], str) else row["body"]
    if "embeddings" in (row.get("url") or ""):
        raise InputError("a request for embeddings has no answer to check.")
    messages = _messages(body)
    system = [_text(one) for one in messages if one["role"] in _SYSTEM]
    turns = [one for one in messages if one["role"] not in _SYSTEM]
    settings = {key: value for key, value in body.items() if key not in _CONTENT}
    task = {
        "id": row["custom_id"],
        "prompt": _prompt(turns),
        "system": "\n\n".join(system),
        "images": [url for one in turns for url in _images(one)],
        "check": _check(body),
        "metadata": {"request": settings} if settings else None,
    }
    return {name: value for name, value in task.items() if value or name in ("id", "prompt")}


def _messages(body: Mapping[str, Any]) -> list[Any]:
    given = body.get("messages") or body.get("input") or body.get("prompt")
    if not given:
        raise InputError('"body" has no "messages".')
    turns = [{"role": "user", "content": given}] if isinstance(given, str) else given
    instructions = body.get("instructions")
    return [{"role": "system", "content": instructions}, *turns] if instructions else turns


def _prompt(turns: list[Any]) -> str:
    """A task has one prompt, so a conversation becomes its transcript."""
    if not turns or turns[-1]["role"] != "user" or any(one.get("tool_calls") for one in turns):
        raise InputError("the messages must end with the user's, and hold no tool calls.")
    if all(one["role"] == "user" for one in turns):
        return "\n\n".join(map(_text, turns))
    return "\n\n".join(f"{one['role'].capitalize()}: {_text(one)}" for one in turns)


def _parts(message: Mapping[str, Any]) -> list[Any]:
    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for part in parts:
        if not part["type"].endswith(("text", "image", "image_url")):
            raise InputError(f'a task takes text and images, but not "{part["type"]}".')
    return list(parts)


def _text(message: Mapping[str, Any]) -> str:
    return "\n".join(part["text"] for part in _parts(message) if part["type"].endswith("text"))


def _images(message: Mapping[str, Any]) -> list[str]:
    found = [part["image_url"] for part in _parts(message) if "image" in part["type"]]
    return [one if isinstance(one, str) else one["url"] for one in found]


def _check(body: Mapping[str, Any]) -> dict[str, Any] | None:
    form = body.get("response_format") or (body.get("text") or {}).get("format") or {}
    if form.get("type") == "json_schema":
        return {"type": "json_schema", "schema": (form.get("json_schema") or form)["schema"]}
    if form.get("type") == "json_object":
        return {"type": "json_schema", "schema": {"type": "object"}}
    return None
