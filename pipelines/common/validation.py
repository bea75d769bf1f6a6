"""Turns pydantic's errors into sentences that name the field, the cause and the next move."""

import json
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails, from_json, to_json

from reflexq.pipelines.errors import InputError, nearest

Model = TypeVar("Model", bound=BaseModel)
Positive = Annotated[int, Field(ge=1, lt=2**53)]

TOO_DEEP = "it is nested too deeply. The limit is 100 levels."
_MOST_LISTED = 15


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
        known = [*_fields_of(model), *also]
        faults = (_describe(fault, model, known, noun) for fault in error.errors())
        raise InputError(" ".join(dict.fromkeys(faults))) from None


def unknown_name(
    model: type[BaseModel] | None, place: Sequence[str | int], noun: str, known: Iterable[str]
) -> str:
    """`place` leads through `model` to the name. `known` are the names at the top."""
    *path, name = map(str, place)
    top, prefix = sorted(known), "".join(f"{part}." for part in path)
    fields = _fields_of(model)
    for part in path:  # One that is no field is a key of a mapping, or an index.
        fields = _fields_of(fields[part]) if part in fields else fields
    beside = sorted(fields) if path else top
    inside = [f"{prefix}{one}.{name}" for one in fields if name in _table_of(fields[one])]
    said = f'unknown {noun} "{prefix}{name}".'
    if path and name in top:
        return f'{said} Did you mean "{name}"? It goes at the top, before any table.'
    if meant := inside or [prefix + one for one in nearest(name, beside)]:
        return f'{said} Did you mean "{meant[0]}"?'
    return f"{said} Known: {', '.join(beside)}." if 0 < len(beside) <= _MOST_LISTED else said


def _fields_of(annotation: object) -> dict[str, object]:
    """With their annotations, of every model that a value of this type can hold directly."""
    fields = (one for model in _models_in(annotation) for one in model.model_fields.items())
    return {field.alias or name: field.annotation for name, field in fields}


def _table_of(annotation: object) -> dict[str, object]:
    return {} if get_args(annotation) else _fields_of(annotation)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        yield from (model for argument in arguments for model in _models_in(argument))
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation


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
    """`storable` for what pydantic has validated as JSON, several times as fast."""
    try:
        text = to_json(fields)
        _require_readable(text)
    except ValueError:
        return storable(fields)
    return text.decode()


def _require_readable(text: bytes) -> None:
    """pydantic's parser has a depth limit. The brackets stand for the records around this one."""
    # It also limits a number's digits. A short text with few brackets can break neither limit.
    if len(text) > 4000 or text.count(b"[") + text.count(b"{") > 90:
        from_json(b"[" * 100 + text + b"]" * 100)


def _describe(fault: ErrorDetails, model: type[BaseModel], known: Iterable[str], noun: str) -> str:
    name = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "extra_forbidden":
        return unknown_name(model, fault["loc"], noun, known)
    if fault["type"] == "missing":
        return f'{noun} "{name}" is missing.'
    if fault["type"] == "recursion_loop" or fault["msg"].startswith("Recursion error"):
        return f'{noun} "{fault["loc"][0]}": {TOO_DEEP}'
    subject = f'{noun} "{name}": ' if name else ""
    if fault["type"] == "value_error":
        return f"{subject}{fault['ctx']['error']}"
    cause = fault["msg"][0].lower() + fault["msg"][1:]
    return f"{subject}{cause}, not {reprlib.repr(fault['input'])}."
