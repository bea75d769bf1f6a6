"""Turns chat messages into a model's tokens and back."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reflexq.pipelines.errors import InputError
from reflexq.pipelines.text import well_formed

Message = dict[str, str]

_ASSUMED_CONTEXT = 4096
# A message may spell out a control token, such as <|im_end|>. Inserting this marker into it keeps
# it plain text, and the marker is dropped after tokenizing. Unicode reserves it for internal use.
_BREAK = "\ufdd0\ufdd1"


class ChatFormat:
    """The tokenizer, chat template, context length and end tokens in a converted folder."""

    def __init__(self, folder: Path) -> None:
        self._pretrained = _load_tokenizer(folder)
        self._tokenizer = self._pretrained.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._control = _control_pattern(self._tokenizer, self._pretrained.get_chat_template())
        self._tokenizer.add_special_tokens([_BREAK])
        self._break = self._tokenizer.token_to_id(_BREAK)
        self.end_ids = _end_ids(folder, self._pretrained.eos_token_id)
        # transformers writes 1e30 for "unknown".
        length = self._pretrained.model_max_length
        self.context_length = int(length) if length < 1e9 else _ASSUMED_CONTEXT

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """Raises `TemplateError` for a conversation that the model's template refuses."""
        escaped = [{**message, "content": self._escape(message["content"])} for message in messages]
        text = self._pretrained.apply_chat_template(
            escaped, add_generation_prompt=True, tokenize=False
        )
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [token for token in ids if token != self._break]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))

    def _escape(self, text: str) -> str:
        return self._control.sub(rf"\g<0>{_BREAK}", well_formed(text))


def _load_tokenizer(folder: Path) -> Any:
    """Also renders the chat template once, so that a missing or invalid one is reported now."""
    from transformers import PreTrainedTokenizerFast

    if not (folder / "tokenizer.json").is_file():
        raise InputError(f"{folder} has no tokenizer.json, so it is not a converted model.")
    try:
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}], tokenize=False)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise InputError(f"The model's tokenizer or chat template is invalid: {error}") from error
    return tokenizer


def _control_pattern(tokenizer: Any, template: str) -> re.Pattern[str]:
    """Matches the first character of each control token."""
    controls = [
        re.escape(token.content)
        for token in tokenizer.get_added_tokens_decoder().values()
        if token.content.strip() and (token.special or token.content in template)
    ]
    return re.compile(f"(?={'|'.join(controls) or '(?!)'}).", re.DOTALL)


def _end_ids(folder: Path, eos_token_id: int | None) -> frozenset[int]:
    path = folder / "generation_config.json"
    try:
        listed = json.loads(path.read_bytes()).get("eos_token_id") if path.is_file() else None
    except (ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from error
    ids = listed if isinstance(listed, list) else [listed]
    ids.append(eos_token_id)
    if not (known := frozenset(id for id in ids if id is not None)):
        raise InputError(f"{folder} names no end token. Set eos_token in tokenizer_config.json.")
    return known
