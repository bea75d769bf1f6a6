"""The whole loop: what happens next is a pure function of the task, its run and the options."""

from typing import Literal, NamedTuple

from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Result, Run, Status, StopReason, Usage
from reflexq.pipelines.task import Task

StepName = Literal["actor", "evaluator", "reflector", "hidden_check"]


class Step(NamedTuple):
    name: StepName
    trial: int
    """Counted from 1."""


class Stop(NamedTuple):
    status: Status
    reason: StopReason | None


FIRST_STEP = Step("actor", 1)
PENDING = Stop("pending", None)
CANCELLED = Stop("cancelled", "cancelled")


def next_step(task: Task, run: Run, options: Options) -> Step | Stop:
    if run.error is not None:
        return Stop("error", "error")
    if not run.trials:
        return FIRST_STEP

    number, trial = len(run.trials), run.trials[-1]
    if trial.passed is None:
        return Step("evaluator", number)

    if not trial.passed:
        may_retry = number < options.max_trials
        # After the last trial, a reflection is worth buying only for the sake of other tasks.
        worth_reflecting = may_retry or options.shares_lessons
        if trial.reflection is None and worth_reflecting and options.strategy != "resample":
            return Step("reflector", number)
        if may_retry:
            return Step("actor", number + 1)
    elif number > 1 and trial.reflection is None and not trial.weak and options.learns_from_fixes:
        # What changed between a failure and a pass makes the best lessons.
        return Step("reflector", number)

    # The outcome is settled by now, so the hidden check cannot steer anything.
    if task.hidden_check and run.hidden_passed is None and run.hidden_error is None:
        return Step("hidden_check", number)
    return Stop("passed", "passed") if trial.passed else Stop("failed", "max_trials")


def after_fault(run: Run, step: Step, fault: str, options: Options) -> Run:
    """A fault ends the task, unless its outcome is already settled."""
    if step.name == "hidden_check":
        return run.replacing(hidden_error=fault)
    if step.name == "reflector" and (run.trials[-1].passed or step.trial == options.max_trials):
        return run.amending(reflection="")
    return run.replacing(error=fault)


def result_of(task: Task, run: Run, stop: Stop, usage: Usage) -> Result:
    best = run.best
    return Result(
        id=task.id or "",
        status=stop.status,
        answer=best.answer if best else None,
        value=best.value if best else None,
        score=best.score if best else None,
        hidden_passed=run.hidden_passed,
        hidden_error=run.hidden_error,
        stop_reason=stop.reason,
        error=run.error,
        metadata=task.metadata,
        trials=run.trials,
        usage=usage,
    )
