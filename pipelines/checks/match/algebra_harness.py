"""Runs math-verify's comparison of two formulas, in a process with time and memory limits."""

import site
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

_ROUNDING = 1e-9


def run(report: Callable[..., None], formula: str, reference: str, path: list[str]) -> None:
    sys.path += path
    import_module("math_verify")
    report(ready=True)
    report(equal=_are_equal(formula, reference))


def warm_up() -> None:
    """Load sympy and warm the parser once for all jobs. The server starts without packages."""
    site.main()
    with suppress(ImportError):
        _are_equal(r"\frac{\sqrt{8}}{2} + (x - 1)^2", r"\sqrt{2} + x^2 - 2x + 1")


def _are_equal(formula: str, reference: str) -> bool:
    from math_verify import verify

    given, wanted = _parsed(formula), _parsed(reference)
    if given is None or wanted is None or not verify(wanted, given, timeout_seconds=None):
        return False
    given, wanted = (getattr(side, "rhs", side) for side in (given, wanted))
    if not all(getattr(side, "is_number", False) and side.is_finite for side in (given, wanted)):
        return True
    # math-verify rounds to six places, which makes all small numbers equal.
    return bool(abs((given - wanted).evalf()) <= _ROUNDING * abs(wanted.evalf()) + 1e-100)


def _parsed(formula: str) -> Any:
    from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse

    # Only the LaTeX reader, which has a grammar: the one for plain expressions calls `eval`.
    # Do not strip units, which would also strip the variable m from 2m.
    tidying = LatexNormalizationConfig(malformed_operators=True, nits=True, units=False)
    latex = LatexExtractionConfig(boxed_match_priority=0, normalization_config=tidying)
    found = parse(
        rf"\boxed{{{formula}}}",
        [latex],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=0,
    )
    return found[0] if found else None
