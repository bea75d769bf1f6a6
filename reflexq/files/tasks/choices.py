"""Shows the options of a multiple-choice question, and nothing that marks the right one."""

import ast
import re
from contextlib import suppress
from string import ascii_uppercase
from typing import Any

from reflexq.pipelines.errors import InputError

Options = list[tuple[str | None, str]]
"""Each option's own label, if it has one, and its text."""

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+["]"""
_PRINTED_LIST = re.compile(rf"\[(?:(?:{_QUOTED}),?\s*+)++\]")


def printed_list(cell: str) -> list[str] | None:
    """The texts, if the cell is a list as Python or numpy prints it, which is how pandas saves."""
    if _PRINTED_LIST.fullmatch(cell):
        with suppress(SyntaxError, ValueError):
            return [ast.literal_eval(text) for text in re.findall(_QUOTED, cell)]
    return None


def label_of(column: str) -> str:
    return str(re.findall(r"[0-9]+$|.$", column.strip())[0]).upper()


def numbering_error(options: Options, reference: object) -> str | None:
    """The error for a numeric reference that could count the options from either 0 or 1."""
    said = {part for option in options for part in option}
    if not options or str(reference) not in set(map(str, range(len(options) + 1))) - said:
        return None
    return (
        f"the reference {reference} is no option, since they would be marked from {options[0][0]}. "
        "To number them as it does, build the prompt with --prompt-template."
    )


def options_in(value: Any) -> Options:
    match value:
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            return [(str(label), str(text)) for label, text in zip(labels, texts, strict=True)]
        case {"choices": list(texts)}:
            return options_in(texts)
        case dict() if all(isinstance(text, str | None) for text in value.values()):
            return [(str(label), text) for label, text in value.items() if text]
        case dict() if {"A", "B"} <= value.keys():
            return [(str(label), str(text)) for label, text in value.items() if text is not None]
        case dict() if all(score in (0, 1, None) for score in value.values()):
            return [(None, str(text)) for text, score in value.items() if score is not None]
        case list() | tuple():
            return [_option(one) for one in value]
    raise _unknown_form()


def listed_options(options: Options, reference: object) -> str:
    """Labels the options in the reference's own style, so that a reply can match it."""
    texts = [text for _, text in options]
    if all(label for label, _ in options):
        marks = [f"{label}." for label, _ in options]
    elif str(reference) in texts or all(re.match(r"\(?[A-Z][.)] ", text) for text in texts):
        marks = ["-"] * len(texts)
    elif str(reference).isdecimal() or len(texts) > len(ascii_uppercase):
        if str(reference) == str(len(texts)):
            raise InputError(
                f"the reference {reference} is no option, since they are numbered from 0. "
                "To number them otherwise, build the prompt with --prompt-template."
            )
        marks = [f"{number}." for number in range(len(texts))]
    else:
        marks = [f"{letter}." for letter in ascii_uppercase]
    return "\n".join(f"{mark} {text}" for mark, text in zip(marks, texts, strict=False))


def _option(one: object) -> tuple[str | None, str]:
    match one:
        case {"text": text, "label": str(label)}:
            return label, str(text)
        case {"text": text} | (str() | int() | float() as text):
            return None, str(text)
    raise _unknown_form()


def _unknown_form() -> InputError:
    return InputError("the options are not a list of texts. Show them with --prompt-template.")
