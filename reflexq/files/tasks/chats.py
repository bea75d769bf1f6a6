"""Turns a list of chat messages into a task's prompt, system message and images."""

from collections.abc import Mapping
from typing import Any

from reflexq.pipelines.errors import InputError

_SYSTEM = ("system", "developer")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


def as_chat(value: object) -> list[Any] | None:
    """The messages in OpenAI's form, if the value is a chat in that form or in ShareGPT's."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # BFCL has a list of chats, one for each round.
    if not (isinstance(value, list) and value and all(isinstance(one, dict) for one in value)):
        return None
    if all("role" in one for one in value):
        return value
    if all(isinstance(one.get("from"), str) and "value" in one for one in value):
        return [
            {"role": _SHAREGPT_ROLES.get(one["from"], one["from"]), "content": one["value"]}
            for one in value
        ]
    return None


def up_to_question(messages: list[Any], prompt: str | None) -> list[Any]:
    """The chat as far as its question, which is `prompt` or else the user's last message.

    Files for fine-tuning go on to the answer, which the model must not see.
    """
    asked = [
        number
        for number, one in enumerate(messages)
        if one["role"] == "user" and (prompt is None or text_of(one).strip() == prompt.strip())
    ]
    if asked:
        return messages[: asked[-1] + 1]
    return messages if prompt is None else [*messages, {"role": "user", "content": prompt}]


def chat_fields(messages: list[Any]) -> dict[str, Any]:
    if all(one["role"] in _SYSTEM for one in messages):  # As in some of OpenAI's evals.
        messages = [{**one, "role": "user"} for one in messages]
    turns = [one for one in messages if one["role"] not in _SYSTEM]
    return {
        "prompt": _transcript(turns),
        "system": "\n\n".join(text_of(one) for one in messages if one["role"] in _SYSTEM),
        "images": [url for one in messages for url in _images(one)],
    }


def merged_fields(chat: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A row's own system message and images are added to its chat's, and do not replace them."""
    both = {}
    if chat.get("system") and isinstance(own.get("system"), str):
        both["system"] = "\n\n".join(dict.fromkeys([chat["system"], own["system"]]))
    if chat.get("images") and isinstance(own.get("images"), list):
        both["images"] = chat["images"] + own["images"]
    return {**chat, **{k: v for k, v in own.items() if v is not None or k not in chat}, **both}


def text_of(message: Mapping[str, Any]) -> str:
    return "\n".join(part["text"] for part in _parts(message) if part["type"].endswith("text"))


def _transcript(turns: list[Any]) -> str:
    """Flattens a conversation into one text, since a task has a single prompt."""
    has_calls = any(one.get("tool_calls") or one.get("function_call") for one in turns)
    if not turns or turns[-1]["role"] != "user" or has_calls:
        raise InputError("the messages must end with the user's, and hold no tool calls.")
    if all(one["role"] == "user" for one in turns):
        return "\n\n".join(map(text_of, turns))
    return "\n\n".join(f"{one['role'].capitalize()}: {text_of(one)}" for one in turns)


def _parts(message: Mapping[str, Any]) -> list[Any]:
    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for part in parts:
        if not part["type"].endswith(("text", "image", "image_url")):
            raise InputError(f'a task takes text and images, but not "{part["type"]}".')
    return list(parts)


def _images(message: Mapping[str, Any]) -> list[str]:
    found = [part["image_url"] for part in _parts(message) if "image" in part["type"]]
    return [one if isinstance(one, str) else one["url"] for one in found]
