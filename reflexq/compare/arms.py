"""The arms that can be compared, and which two of them make the primary comparison."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from reflexq.pipelines.errors import InputError, did_you_mean

Measure = Literal["first_try", "final"]

MEMORY_ARMS: dict[str, dict[str, object]] = {
    "retrieved": {"memory": "retrieved"},
    "both": {"memory": "retrieved", "withhold": False},
    "lessons": {"memory": "retrieved", "max_examples": 0, "withhold": False},
    "examples": {"memory": "retrieved", "max_lessons": 0, "withhold": False},
    "flat": {"memory": "flat", "withhold": False},
    "random": {"memory": "random", "withhold": False},
}
"""Each arm's options for recall from the frozen memory. The first one chosen is under test."""

DEFAULT_ARMS = ("none", "resample", "own", "flat", "random", "retrieved")
ARMS = (*DEFAULT_ARMS, "lessons", "examples", "both")


@dataclass(frozen=True)
class Design:
    """The hypothesis, fixed before any result is seen: does `subject` beat `baseline`?"""

    arms: tuple[str, ...]
    subject: str
    baseline: str

    @classmethod
    def of(cls, arms: str | Iterable[str], baseline: str | None = None) -> Self:
        chosen = _chosen(arms)
        subject = next((arm for arm in (*MEMORY_ARMS, "own") if arm in chosen), None)
        others = [arm for arm in chosen if arm != subject]
        if subject is None or not others:
            raise InputError(
                "Choose at least two arms, one of which retries or recalls, "
                'such as "none,retrieved" or "resample,own".'
            )
        if baseline is None:
            baseline = "resample" if subject == "own" and "resample" in others else others[0]
        if baseline not in others:
            raise InputError(
                f'The baseline "{baseline}" must be an arm that {subject} is compared with: '
                f"{', '.join(others)}."
            )
        return cls(chosen, subject, baseline)

    @property
    def learns(self) -> bool:
        return self.subject in MEMORY_ARMS

    @property
    def measure(self) -> Measure:
        """Memory can show on the first try. Retries and resampling show only after it."""
        return "first_try" if self.learns and self.baseline != "resample" else "final"


def _chosen(arms: str | Iterable[str]) -> tuple[str, ...]:
    names = arms.replace(",", " ").split() if isinstance(arms, str) else list(arms)
    for name in names:
        if name not in ARMS:
            hint = did_you_mean(str(name), ARMS)
            raise InputError(f'unknown arm "{name}".{hint} Known arms: {", ".join(ARMS)}.')
    return tuple(arm for arm in ARMS if arm in names)
