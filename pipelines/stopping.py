"""The rules that end a run. Each looks at a run whose latest trial has its verdict."""

from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run, StopReason, Trial


def reason_to_stop(run: Run, options: Options) -> StopReason | None:
    trial = run.trials[-1]
    # Only a recheck can pass a trial that is not the latest.
    if trial.passed or (run.closed and any(one.passed for one in run.trials)):
        return "passed"
    if not (counted := run.trials[run.earlier_trials :]):
        return None
    if trial.review and trial.review.decision == "rejected":
        # A person's comment is worth another trial, whatever the limits.
        return None if trial.review.comment else "rejected"
    if trial.unchecked:
        return None if run.plan.retry == "escalate" and not run.closed else "answered"
    if len(counted) >= options.max_trials:
        return "max_trials"
    if run.plan.stop:
        return run.plan.stop
    if options.stop_on_repeat and repeats(counted):
        return "repeated_answer"
    if options.patience and _trials_since_progress(counted) >= options.patience:
        return "no_progress"
    return spent_budget(run, options) or ("overturned" if run.closed else None)


def spent_budget(run: Run, options: Options) -> StopReason | None:
    if options.max_task_tokens and run.tokens >= options.max_task_tokens:
        return "max_task_tokens"
    if options.max_task_seconds and run.seconds >= options.max_task_seconds:
        return "max_task_seconds"
    return None


def repeats(trials: list[Trial]) -> bool:
    """Whether the last of them gave an answer that an earlier one had given."""
    *earlier, latest = (trial.answer.strip() for trial in trials)
    return latest in earlier


def _trials_since_progress(trials: list[Trial]) -> int:
    scores = [trial.score or 0 for trial in trials]
    return len(scores) - 1 - scores.index(max(scores))
