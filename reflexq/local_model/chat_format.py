"""Turns chat messages into a model's tokens and back, without importing transformers."""

import json
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from reflexq.pipelines.errors import InputError
from reflexq.pipelines.text import well_formed

Message = dict[str, str]

_ASSUMED_CONTEXT = 4096
# Put inside a control token that a message spells out, this token keeps the tokenizer from
# recognising it, and is then dropped. Unicode reserves these characters for such private use.
_BREAK = "\ufdd0\ufdd1"
# Marks the assistant's words for training, and means nothing to Jinja itself.
_GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


class ChatFormat:
    """The tokenizer, chat template, context length and end tokens in a converted folder."""

    def __init__(self, folder: Path) -> None:
        settings = _read_json(folder / "tokenizer_config.json")
        source = _template_source(folder, settings)
        self._tokenizer = _load_tokenizer(folder)
        self._control = _control_pattern(self._tokenizer, source)
        self._tokenizer.add_special_tokens([_BREAK])
        self._break = self._tokenizer.token_to_id(_BREAK)
        named = _named_tokens(settings)
        self._template = _compile(source, named)
        self.end_ids = _end_ids(folder, self._tokenizer, named)
        # transformers writes 1e30 for "unknown".
        length = settings.get("model_max_length")
        self.context_length = int(length) if length and length < 1e9 else _ASSUMED_CONTEXT

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """Raises `TemplateError` for a conversation that the model's template refuses."""
        inert = [{**message, "content": self._inert(message["content"])} for message in messages]
        text = self._template.render(messages=inert, add_generation_prompt=True)
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [token for token in ids if token != self._break]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))

    def _inert(self, text: str) -> str:
        return self._control.sub(rf"\g<0>{_BREAK}", well_formed(text))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from error


def _load_tokenizer(folder: Path) -> Any:
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"{folder} has no usable tokenizer.json: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _template_source(folder: Path, settings: dict[str, Any]) -> str:
    file = folder / "chat_template.jinja"
    source = file.read_text("utf-8") if file.is_file() else settings.get("chat_template")
    if not isinstance(source, str):
        raise InputError(
            f"{folder} has no chat template. Copy tokenizer_config.json and any "
            "chat_template.jinja into it from the model's instruct or chat version."
        )
    return source


def _named_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """`bos_token`, `eos_token` and the like, which templates refer to."""
    named = {name: token for name, token in settings.items() if name.endswith("_token")}
    texts = {name: t.get("content") if isinstance(t, dict) else t for name, t in named.items()}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def _control_pattern(tokenizer: Any, template: str) -> re.Pattern[str]:
    """Matches the first character of each control token."""
    controls = [
        re.escape(token.content)
        for token in tokenizer.get_added_tokens_decoder().values()
        if token.content.strip() and (token.special or token.content in template)
    ]
    return re.compile(f"(?={'|'.join(controls) or '(?!)'}).", re.DOTALL)


def _compile(source: str, named_tokens: dict[str, str]) -> Template:
    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    helpers = {"raise_exception": refuse, "strftime_now": time.strftime}
    try:
        return jinja.from_string(_GENERATION_TAG.sub(r"\1\2with\3", source), named_tokens | helpers)
    except TemplateError as error:
        raise InputError(f"The model's chat template is invalid: {error}") from error


def _end_ids(folder: Path, tokenizer: Any, named_tokens: dict[str, str]) -> frozenset[int]:
    listed = _read_json(folder / "generation_config.json").get("eos_token_id")
    ids = listed if isinstance(listed, list) else [listed]
    ids.append(tokenizer.token_to_id(named_tokens.get("eos_token", "")))
    if not (known := frozenset(id for id in ids if id is not None)):
        raise InputError(f"{folder} names no end token. Set eos_token in tokenizer_config.json.")
    return known
