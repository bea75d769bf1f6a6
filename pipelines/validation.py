"""Turns pydantic's errors into sentences that name the field, the cause and the next move."""

import json
import reprlib
from collections.abc import Iterable
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails, from_json, to_json

from reflexq.pipelines.errors import InputError, did_you_mean

Model = TypeVar("Model", bound=BaseModel)
Positive = Annotated[int, Field(ge=1, lt=2**53)]

TOO_DEEP = "it is nested too deeply. The limit is 100 levels."


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def validate(
    model: type[Model], data: object, *, noun: str = "field", also: Iterable[str] = ()
) -> Model:
    """Build `model` from `data`, or raise one `InputError` that lists every fault.

    `also` are further names that a misspelt one may have meant.
    """
    try:
        return model.model_validate(data)
    except ValidationError as error:
        known = [field.alias or name for name, field in model.model_fields.items()] + [*also]
        faults = (_describe(fault, known, noun) for fault in error.errors())
        raise InputError(" ".join(dict.fromkeys(faults))) from None


def storable(value: object) -> str:
    """The value as JSON that every worker can read back, or an `InputError`."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        _require_readable(text.encode())
    except UnicodeError:
        raise InputError("it holds invalid UTF-8, or half of a surrogate pair.") from None
    except (TypeError, ValueError, RecursionError) as error:
        is_deep = "recursion" in str(error)
        raise InputError(
            TOO_DEEP if is_deep else f"it cannot be stored as JSON: {error}."
        ) from None
    return text


def storable_valid(fields: dict[str, object]) -> str:
    """`storable` for what a model has validated as JSON, several times as fast."""
    try:
        text = to_json(fields)
        _require_readable(text)
    except ValueError:
        return storable(fields)
    return text.decode()


def _require_readable(text: bytes) -> None:
    """The reader has a depth limit. The brackets leave room for the records around this one."""
    # It also limits a number's digits. A short text with few brackets can break neither limit.
    if len(text) > 4000 or text.count(b"[") + text.count(b"{") > 90:
        from_json(b"[" * 100 + text + b"]" * 100)


def _describe(fault: ErrorDetails, known: Iterable[str], noun: str) -> str:
    name = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "extra_forbidden":
        return f'unknown {noun} "{name}".{did_you_mean(name, known)}'
    if fault["type"] == "missing":
        return f'{noun} "{name}" is missing.'
    if fault["type"] == "recursion_loop" or fault["msg"].startswith("Recursion error"):
        return f'{noun} "{fault["loc"][0]}": {TOO_DEEP}'
    subject = f'{noun} "{name}": ' if name else ""
    if fault["type"] == "value_error":
        return f"{subject}{fault['ctx']['error']}"
    cause = fault["msg"][0].lower() + fault["msg"][1:]
    return f"{subject}{cause}, not {reprlib.repr(fault['input'])}."
