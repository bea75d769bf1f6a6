"""Defers jsonschema's grammar for the `iri` format, which takes seconds to import."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any

_GRAMMAR = "rfc3987_syntax"


@contextmanager
def deferring_iri_grammar() -> Iterator[None]:
    """For imports that need jsonschema. The grammar then loads when an IRI is first checked."""
    stand_in: Any = SimpleNamespace(is_valid_syntax=_is_valid_syntax)
    is_deferred = sys.modules.setdefault(_GRAMMAR, stand_in) is stand_in
    try:
        import_module("jsonschema")
    finally:
        if is_deferred:
            del sys.modules[_GRAMMAR]
    yield


def _is_valid_syntax(*arguments: Any) -> Any:
    return import_module(_GRAMMAR).is_valid_syntax(*arguments)
