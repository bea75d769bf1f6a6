"""What a checked trial says about the lessons behind it."""

from itertools import pairwise
from typing import Literal

from reflexq.pipelines.records import Run

Credit = tuple[str, Literal["shown", "passed", "fixes"]]
"""A lesson's id, and the count in its evidence that goes up by one."""


def credit(run: Run) -> list[Credit]:
    """The evidence from the run's latest trial. A weak pass is no evidence either way."""
    latest = run.trials[-1]
    if latest.passed and latest.weak:
        return []
    earned: list[Credit] = [(lesson, "shown") for lesson in latest.lessons]
    if latest.passed:
        earned += [(lesson, "passed") for lesson in latest.lessons]
        earned += [(lesson, "fixes") for lesson in _fixers(run)]
    return earned


def _fixers(run: Run) -> list[str]:
    """The lessons that were new to a trial which then got past the failure before it."""
    fixers: list[str] = []
    for before, after in pairwise(run.trials):
        if after.passed or after.feedback != before.feedback:
            fixers += before.learned
            fixers += [lesson for lesson in after.lessons if lesson not in before.lessons]
    return list(dict.fromkeys(fixers))
