"""The rules that end a run. Each looks at a run whose latest trial has its verdict."""

from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run, StopReason


def reason_to_stop(run: Run, options: Options) -> StopReason | None:
    trial = run.trials[-1]
    if trial.passed:
        return "passed"
    if trial.review and trial.review.decision == "rejected":
        # A person's comment is worth another trial, whatever the limits.
        return None if trial.review.comment else "rejected"
    if len(run.trials) >= options.max_trials:
        return "max_trials"
    if options.stop_on_repeat and _repeats(run):
        return "repeated_answer"
    if options.patience and _trials_since_progress(run) >= options.patience:
        return "no_progress"
    return spent_budget(run, options)


def spent_budget(run: Run, options: Options) -> StopReason | None:
    if options.max_task_tokens and run.tokens >= options.max_task_tokens:
        return "max_task_tokens"
    if options.max_task_seconds and run.seconds >= options.max_task_seconds:
        return "max_task_seconds"
    return None


def _repeats(run: Run) -> bool:
    *earlier, latest = (trial.answer.strip() for trial in run.trials)
    return latest in earlier


def _trials_since_progress(run: Run) -> int:
    scores = [trial.score or 0 for trial in run.trials]
    return len(scores) - 1 - scores.index(max(scores))
