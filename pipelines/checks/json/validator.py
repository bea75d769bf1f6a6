"""jsonschema's validators, changed to keep a deadline and never to fetch anything."""

import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry

Schema = dict[str, Any]
Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Schema], Errors]

_MAX_ERRORS = 100
_deadline: ContextVar[float] = ContextVar("deadline")

# The latest draft's formats, whichever draft the schema is in: they include the earlier ones'.
_STANDARD_FORMATS = Draft202012Validator.FORMAT_CHECKER
# The grammar for IRIs takes about this long for a character, and cannot be interrupted.
_IRI_SECONDS = 0.001


def draft_of(schema: Schema) -> type[Validator]:
    return validators.validator_for(schema, default=Draft202012Validator)


def violations(schema: Schema, value: Any, timeout: float) -> list[ValidationError]:
    """How the value breaks the schema. An error's note is the description at its place.

    Raises `TimeoutError` after `timeout` seconds of this thread's processor time.
    """
    _deadline.set(time.thread_time() + timeout)
    # On meeting "$schema" through a reference, jsonschema would go back to its own validator.
    anonymous = {key: part for key, part in schema.items() if key != "$schema"}
    validator = _extended(draft_of(schema))(anonymous, registry=Registry())
    return list(islice(validator.iter_errors(value), _MAX_ERRORS))


@cache
def _extended(draft: Any) -> Any:
    keywords = {name: _OVERRIDES.get(name, stock) for name, stock in draft.VALIDATORS.items()}
    watched = {name: _with_deadline(keyword) for name, keyword in keywords.items()}
    return validators.extend(draft, watched)  # type: ignore[no-untyped-call]


def _with_deadline(keyword: Keyword) -> Keyword:
    def run(validator: Any, rule: Any, value: Any, schema: Schema) -> Errors:
        _seconds_left()
        for error in keyword(validator, rule, value, schema) or ():
            yield error if error.path else _described(error, schema)

    return run


def _described(error: ValidationError, schema: object) -> ValidationError:
    if isinstance(schema, dict) and isinstance(schema.get("description"), str):
        error.add_note(schema["description"])
    return error


def _seconds_left() -> float:
    if (left := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    return bool(regex.search(pattern, text, timeout=_seconds_left(), concurrent=True))


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"must match the pattern {pattern}")


def _format(validator: Any, name: str, value: Any, schema: Schema) -> Errors:
    if name.startswith("iri") and len(str(value)) * _IRI_SECONDS > _seconds_left():
        raise TimeoutError
    try:
        conforms = _STANDARD_FORMATS.conforms(value, name)
    except (ArithmeticError, RecursionError, ValueError):  # As for a duration of 1e999999 days.
        conforms = False
    if not conforms:
        yield ValidationError(f"must have the format {name}")


def _pattern_properties(validator: Any, rules: Schema, value: Any, schema: Schema) -> Errors:
    for name in value if isinstance(value, dict) else ():
        for pattern, rule in rules.items():
            if _matches(pattern, name):
                yield from validator.descend(value[name], rule, path=name)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Schema) -> Errors:
    named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    for name in value if isinstance(value, dict) else ():
        if name in named or any(_matches(pattern, name) for pattern in patterns):
            continue
        if rule is False:
            allowed = f" (allowed: {', '.join(named)})" if named else ""
            yield ValidationError(f"is not an allowed property{allowed}", path=[name])
        else:
            yield from validator.descend(value[name], rule, path=name)


def _required(validator: Any, names: list[str], value: Any, schema: Schema) -> Errors:
    for name in names if isinstance(value, dict) else ():
        if name not in value:
            missing = ValidationError("is required, but missing", path=[name])
            yield _described(missing, schema.get("properties", {}).get(name))


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Errors:
    """In decimal: as floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"must be a multiple of {step}")


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Schema) -> Errors:
    """By hashing: jsonschema compares every pair of objects."""
    if wanted and isinstance(value, list):
        items = json.loads(json.dumps(value), parse_float=_whole_if_possible)
        if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
            yield ValidationError("must not hold the same item twice")


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


_OVERRIDES: dict[str, Keyword] = {
    "additionalProperties": _additional_properties,
    "format": _format,
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "required": _required,
    "uniqueItems": _unique_items,
}
