"""The resampling arm: fresh samples for the tasks that still fail, until a budget is spent."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate, count

from reflexq.compare.plan import MOST_TRIALS
from reflexq.compare.scoring import Outcome, Outcomes

Sample = Callable[[int, list[str], int], Outcomes]
"""Runs a round. Takes its number, its tasks' ids and the most trials for each."""


def resample(first_trials: Outcomes, budget: int, sample: Sample) -> Outcomes:
    """Stops short of `budget` tokens only when no task could use another sample."""
    outcomes, rounds = dict(first_trials), count(1)
    while (left := budget - tokens_of(outcomes)) > 0 and (failing := _still_failing(outcomes)):
        for task, later in sample(next(rounds), *_next_round(failing, left)).items():
            outcomes[task] = _joined(outcomes[task], later)
    return outcomes


def tokens_of(outcomes: Outcomes) -> int:
    return sum(outcome.tokens for outcome in outcomes.values())


def _still_failing(outcomes: Outcomes) -> Outcomes:
    """The tasks that fail their `check`. The hidden check must not decide what is resampled."""
    return {
        task: outcome
        for task, outcome in outcomes.items()
        if not outcome.passed and outcome.final is not None and outcome.trials < MOST_TRIALS
    }


def _next_round(failing: Outcomes, tokens: int) -> tuple[list[str], int]:
    """As many trials for every task as the tokens cover, or else one for the least sampled."""
    tasks = sorted(failing, key=lambda task: failing[task].trials)
    prices = (max(1, failing[task].tokens // failing[task].trials) for task in tasks)
    totals = list(accumulate(prices))
    if trials := tokens // totals[-1]:
        return tasks, min(trials, MOST_TRIALS - failing[tasks[-1]].trials)
    return tasks[: bisect_left(totals, tokens) + 1], 1


def _joined(earlier: Outcome, later: Outcome) -> Outcome:
    """The final answer is chosen as in one run: the best by its `check`, then the latest."""
    best = max(later, earlier, key=lambda outcome: (outcome.passed, outcome.score))
    return best.replacing(
        first_try=earlier.first_try,
        final=None if later.final is None else best.final,
        trials=earlier.trials + later.trials,
        tokens=earlier.tokens + later.tokens,
    )
