"""Estimates how many unchecked answers are right, from their confidences."""

from collections.abc import Mapping

from reflexq.memory.effect import wilson_bounds
from reflexq.pipelines.records import Record


class Estimate(Record):
    """A share of so many tasks, with its 95% interval."""

    tasks: int
    rate: float
    low: float
    high: float


def estimated_accuracy(fields: Mapping[str, str]) -> Estimate | None:
    """The mean confidence. The interval is Wilson's, and allows for the calibration's own error."""
    confidences, rows = _histogram(fields, "confidence"), _histogram(fields, "calibrated_on")
    if not (tasks := sum(confidences.values())):
        return None
    rate = sum(percent * count for percent, count in confidences.items()) / (100 * tasks)
    size = tasks / (1 + sum(count / labelled for labelled, count in rows.items()))
    low, high = wilson_bounds(rate * size, size)
    return Estimate(tasks=tasks, rate=rate, low=low, high=high)


def _histogram(fields: Mapping[str, str], name: str) -> dict[int, int]:
    parts = ((*field.partition(":"), count) for field, count in fields.items())
    return {int(value): int(count) for kind, _, value, count in parts if kind == name}
