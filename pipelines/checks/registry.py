"""The checks by name. Each is imported on first use, since some load large libraries."""

from functools import cache
from pkgutil import resolve_name

from reflexq.pipelines.checks.base import Check
from reflexq.pipelines.errors import InputError, did_you_mean
from reflexq.pipelines.text import shorten

_CHECKS = {
    "json_schema": "reflexq.pipelines.checks.json_schema:JsonSchemaCheck",
    "match": "reflexq.pipelines.checks.match:MatchCheck",
    "python": "reflexq.pipelines.checks.python:PythonCheck",
    "regex": "reflexq.pipelines.checks.regex:RegexCheck",
    "sql": "reflexq.pipelines.checks.sql:SqlCheck",
}


def check_class(name: object) -> type[Check]:
    """The check that a spec's `type` names."""
    if isinstance(name, str) and name in _CHECKS:
        return _load(name)
    if name is None:
        fault = 'the check has no "type".'
    else:
        given = shorten(str(name), 60)
        fault = f'unknown check type "{given}".{did_you_mean(given, _CHECKS)}'
    raise InputError(f"{fault} Known types: {', '.join(sorted(_CHECKS))}.")


@cache
def _load(name: str) -> type[Check]:
    loaded: type[Check] = resolve_name(_CHECKS[name])
    return loaded
