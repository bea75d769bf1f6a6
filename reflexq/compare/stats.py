"""Intervals and tests for pass rates. Every interval is at 95%, and every test is two-sided."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import hypot, sqrt
from statistics import NormalDist
from typing import NamedTuple, Self

from reflexq.memory.effect import wilson_bounds

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)

Interval = tuple[float, float]


class Pairs(NamedTuple):
    """How many tasks two arms both solved, only one of them solved, and neither solved."""

    both: int
    wins: int
    losses: int
    neither: int

    @classmethod
    def of(cls, solved: Iterable[tuple[bool, bool]]) -> Self:
        count = Counter(solved)
        return cls(count[True, True], count[True, False], count[False, True], count[False, False])

    @property
    def difference(self) -> float:
        return (self.wins - self.losses) / sum(self)


def wilson(passed: int, total: int) -> Interval:
    return wilson_bounds(passed, total, _Z)


def mcnemar(wins: int, losses: int) -> float:
    """The exact p-value: how often fair coins would split the disagreements this unevenly."""
    tosses, ways, tail = wins + losses, 1, 0
    for heads in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (tosses - heads) // (heads + 1)
    return min(1.0, 2 * tail / (1 << tosses))


def newcombe(pairs: Pairs) -> Interval:
    """Newcombe's score interval for the difference between two paired rates."""
    total, correlation = sum(pairs), _correlation(pairs)
    arm_down, arm_up = _margins(pairs.both + pairs.wins, total)
    other_down, other_up = _margins(pairs.both + pairs.losses, total)

    def combined(one: float, other: float) -> float:
        return hypot(one - correlation * other, sqrt(1 - correlation**2) * other)

    return (
        pairs.difference - combined(arm_down, other_up),
        pairs.difference + combined(arm_up, other_down),
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, in the same order, adjusted for there being several of them."""
    ranked = sorted(p_values)
    stepped = accumulate(((len(ranked) - rank) * p for rank, p in enumerate(ranked)), max)
    adjusted = dict(zip(ranked, stepped, strict=True))
    return [min(1.0, adjusted[p]) for p in p_values]


def _margins(passed: int, total: int) -> tuple[float, float]:
    low, high = wilson(passed, total)
    return passed / total - low, high - passed / total


def _correlation(pairs: Pairs) -> float:
    """Phi, with a continuity correction where it is positive."""
    both, wins, losses, neither = pairs
    margins = (both + wins) * (losses + neither) * (both + losses) * (wins + neither)
    agreement: float = both * neither - wins * losses
    if agreement > 0:
        agreement = max(0, agreement - sum(pairs) / 2)
    return agreement / sqrt(margins) if margins else 0.0
