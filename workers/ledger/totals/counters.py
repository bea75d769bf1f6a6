"""What each call and each step adds to the metrics.

The counts are kept in Redis, and change in the same script as the ledger. So they are right however
many workers there are, and whichever of them die.
"""

from bisect import bisect_left

from reflexq.pipelines.loop import Stop
from reflexq.pipelines.records import Run, Trial
from reflexq.pipelines.replies import Reply

METRICS = "reflexq:metrics"
LATENCY_BOUNDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, float("inf"))


def of_call(model: str, step: str, reply: Reply, seconds: float) -> dict[str, int]:
    """A field is a count's name and its labels. The model goes last, since it may hold anything."""
    counts = {
        "calls": 1,
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "nanodollars": reply.nanodollars or 0,
        "milliseconds": round(seconds * 1000),
        f"within_{bisect_left(LATENCY_BOUNDS, seconds)}": 1,
    }
    return {f"{name}|{step}|{model}": count for name, count in counts.items()}


def of_ending(run: Run, stop: Stop) -> list[str]:
    passes = [f"passes|{run.passed_in}"] if stop.status == "passed" else []
    return [] if run.closed else [f"tasks|{stop.status}", *passes]


def of_recall(trial: Trial) -> str:
    if trial.lessons or trial.examples:
        return "recalls|hit"
    return "recalls|withheld" if trial.withheld else "recalls|miss"
