"""Takes a multiple-choice question's options from a row, and nothing that marks the right one."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from reflexq.pipelines.errors import InputError
from reflexq.pipelines.questions.choices import lettered

Options = list[tuple[str | None, str]]
"""Each option's own label, if it has one, and its text."""

_QUOTED = r"""'(?>(?:[^'\\]|\\.)*)'|"(?>(?:[^"\\]|\\.)*)["]"""
_PRINTED_LIST = re.compile(rf"\[(?>(?:(?:{_QUOTED}),?\s*+)+)\]")


def printed_list(cell: str) -> list[str] | None:
    """The texts, if the cell is a list as Python or numpy prints it, which is how pandas saves."""
    if _PRINTED_LIST.fullmatch(cell):
        with suppress(SyntaxError, ValueError):
            return [ast.literal_eval(text) for text in re.findall(_QUOTED, cell)]
    return None


def label_of(column: str) -> str:
    return str(re.findall(r"[0-9]+$|.$", column.strip())[0]).upper()


def numbering_error(options: Options, reference: object) -> str | None:
    """The error for a numeric reference that could count labelled options from either 0 or 1."""
    said = {part for option in options for part in option}
    is_labelled = options and all(label for label, _ in options)
    if not is_labelled or str(reference) not in set(map(str, range(len(options) + 1))) - said:
        return None
    return (
        f"the reference {reference} is no option, since they are marked from {options[0][0]}. "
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


def with_choices(task: Mapping[str, Any], options: Options, in_table: bool) -> dict[str, Any]:
    """The options get letters, so a reference that is one's own label is translated."""
    texts, reference = [text for _, text in options], task.get("expected")
    is_number = type(reference) is float or (in_table and isinstance(reference, str))
    # pandas saves 1 as 1.0 if its column has a gap. A cell does not say whether it is a number.
    if is_number and (whole := re.fullmatch(r"([1-9]?[0-9])(\.0)?", str(reference))):
        reference = reference if whole[2] and whole[0] in texts else int(whole[1])
    if fault := numbering_error(options, reference):
        raise InputError(fault)
    by_label = {label: one for (label, _), one in zip(options, lettered(texts), strict=True)}
    reference = by_label.get(str(reference), reference)
    return {**task, "choices": texts} | ({} if reference is None else {"expected": reference})


def _option(one: object) -> tuple[str | None, str]:
    match one:
        case {"text": text, "label": str(label)}:
            return label, str(text)
        case {"text": text} | (str() | int() | float() as text):
            return None, str(text)
    raise _unknown_form()


def _unknown_form() -> InputError:
    return InputError(
        'the options are not a list of texts, such as ["iron", "tin"]. Show them with '
        "--prompt-template, or keep them out with --column metadata.choices=COLUMN."
    )
