"""Renders a Jinja template into chat messages."""

import json
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import lru_cache
from importlib.resources import files
from typing import Literal, TypedDict

from jinja2 import StrictUndefined, Template, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from reflexq.pipelines.errors import TaskFault
from reflexq.pipelines.options import Options, TemplateName
from reflexq.pipelines.text import shorten

Speaker = Literal["system", "user", "assistant"]

_MOST_WORDS = 2000
_MOST_CHANGES = 5


class Message(TypedDict):
    role: Speaker
    content: str


def _quoted(text: str) -> str:
    """The text on one line, in quotes that it cannot close."""
    return json.dumps(" ".join(text.split()), ensure_ascii=False)


def _changes(before: str, after: str) -> list[tuple[str, str]]:
    """The first few runs of words that differ, each as it was and as it became."""
    old, new = before.split()[:_MOST_WORDS], after.split()[:_MOST_WORDS]
    return [
        (shorten(" ".join(old[start:end]), 300), shorten(" ".join(new[first:last]), 300))
        for kind, start, end, first, last in SequenceMatcher(None, old, new).get_opcodes()
        if kind != "equal"
    ][:_MOST_CHANGES]


# Templates travel with a batch, so they get no more power on a worker than any other data.
_jinja = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_jinja.filters |= {"changes": _changes, "quoted": _quoted, "shorten": shorten}


@lru_cache
def default_template(name: TemplateName) -> str:
    return files("reflexq.pipelines.templates").joinpath(f"{name}.j2").read_text("utf-8")


@lru_cache(maxsize=64)
def _compiled(source: str) -> Template:
    return _jinja.from_string(source)


def render(name: TemplateName, options: Options, **variables: object) -> list[Message]:
    """Each `{% call message(speaker) %}` block is a message; without any, the whole text is one."""
    messages: list[Message] = []

    def message(speaker: Speaker, caller: Callable[[], str]) -> str:
        messages.append({"role": speaker, "content": caller().removesuffix("\n")})
        return ""

    source = options.templates.get(name) or default_template(name)
    try:
        text = _compiled(source).render(message=message, **variables)
    except TemplateSyntaxError as error:
        raise TaskFault(f"The {name} template, line {error.lineno}: {error.message}") from error
    except Exception as error:  # A template can raise whatever its expressions can.
        raise TaskFault(f"The {name} template failed: {error}") from error
    return messages or [{"role": "user", "content": text}]
