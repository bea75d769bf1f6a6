"""How a batch went, or is going."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from rich.table import Table

from reflexq.cli.terminal import Exit, count, out, plain, print_json, say
from reflexq.memory.effect import Effect, Experiment
from reflexq.memory.withholding import is_backed_off
from reflexq.pipelines.prices import in_dollars
from reflexq.pipelines.records import Usage
from reflexq.workers.status import BatchStatus


def exit_code(status: BatchStatus) -> Exit:
    if status.pending or status.waiting:
        return Exit.PAUSED
    return Exit.ERRORS if status.error or status.cancelled else Exit.DONE


def print_status(status: BatchStatus, as_json: bool) -> None:
    if as_json:
        print_json(status.model_dump(mode="json"))
        return
    say(f"Batch {status.id} is {status.state}: {_outcomes(status)}.", "bold")
    if status.reason or status.trouble:
        say(status.reason or f"Retrying. {status.trouble}", "yellow")
    if status.done:
        out.print(_by_trial(status))
    for remark in _remarks(status):
        say(remark)


def print_batches(statuses: Sequence[BatchStatus]) -> None:
    table = _table("Batch", "State", numbers=("Done", "Passed", "Tokens"))
    for status in statuses:
        done = f"{status.done:,}/{status.total:,}"
        numbers = (done, f"{status.passed:,}", f"{status.usage.tokens:,}")
        table.add_row(plain(status.id), status.state, *numbers)
    out.print(table)


def print_today(usage: Usage) -> None:
    if usage.calls:
        used = f"{count(usage.calls, 'call')} used {count(usage.tokens, 'token')}"
        say(f"Since 00:00 UTC, {used}{_cost(usage)}.")


def _cost(usage: Usage) -> str:
    return "" if usage.cost is None else f", for {in_dollars(usage.cost)}"


def _outcomes(status: BatchStatus) -> str:
    others = {
        "failed": status.failed,
        "in error": status.error,
        "cancelled": status.cancelled,
        "pending": status.pending,
        "waiting": status.waiting,
    }
    rest = (f"{number:,} {word}" for word, number in others.items() if number)
    return ", ".join([f"{status.passed:,} of {count(status.total, 'task')} passed", *rest])


def _by_trial(status: BatchStatus) -> Table:
    table = _table(numbers=("Trial", "Passed", "So far", "Of those done"))
    passes = status.passed_by_trial
    for trial, (new, total) in enumerate(zip(passes, accumulate(passes), strict=True), 1):
        table.add_row(str(trial), f"{new:,}", f"{total:,}", f"{total / status.done:.0%}")
    return table


def _table(*words: str, numbers: Sequence[str]) -> Table:
    table = Table(box=None, header_style="dim")
    for heading in words:
        table.add_column(heading, overflow="fold")
    for heading in numbers:
        table.add_column(heading, justify="right")
    return table


def worth_of_recall(recall: Experiment) -> str:
    if (effect := recall.effect) is None:
        passes = f"{recall.passed:,} of {count(recall.shown, 'first trial')} passed with recall"
        return f"{passes}. Too few were denied it to measure its effect."
    counts = (
        f"in a random sample, {recall.matched_passed:,} of {count(recall.matched, 'first trial')} "
        f"passed with it, and {recall.withheld_passed:,} of {recall.withheld:,} without"
    )
    if effect.low <= 0 <= effect.high:
        verdict = "Recall made no clear difference"
    else:
        verdict = "Recall helped" if effect.low > 0 else "Recall did harm"
    backed_off = " It has backed off." if is_backed_off(recall) else ""
    return f"{verdict}, {in_points(effect)}: {counts}.{backed_off}"


def in_points(effect: Effect) -> str:
    gain, low, high = (f"{100 * rate:+.0f}" for rate in (effect.gain, effect.low, effect.high))
    return f"{gain} points (95%: {low} to {high})"


def _remarks(status: BatchStatus) -> Iterator[str]:
    usage = status.usage
    yield (
        f"{count(usage.calls, 'call')} to {status.model} used {count(usage.tokens, 'token')}: "
        f"{usage.input_tokens:,} in, {usage.output_tokens:,} out{_cost(usage)}."
    )
    if checked := status.hidden_passed + status.hidden_failed:
        yield f"Hidden check: {status.hidden_passed:,} of {checked:,} passed."
    if status.hidden_error:
        broken = count(status.hidden_error, "task")
        yield f"The hidden check gave no verdict on {broken}: see hidden_error in the results."
    if shown := status.trials_with_recall:
        yield f'{count(shown, "trial")} drew on the namespace "{status.namespace}".'
    if status.recall.shown or status.recall.withheld:
        yield worth_of_recall(status.recall)
    if without := status.trials_without_recall:
        yield f"{count(without, 'trial')} went ahead without recall: see recall_error."
    for what, trials in {
        "Answers that were cut off at the token limit": status.trials_cut_off,
        "Answers that were refusals": status.trials_refused,
        "Trials whose prompt was shortened to fit the model": status.trials_shortened,
        "Verdicts that a recheck has overturned": status.trials_overturned,
    }.items():
        if trials:
            yield f"{what}: {trials:,}."
    if status.self_tested:
        yield f"Passes that rest on tests which the model wrote itself: {status.self_tested:,}."
    if weak := status.weak - status.self_tested:
        yield f"Weak passes, with no real check behind them (see weak_reason): {weak:,}."
    if status.passed_at_gate:
        yield f"Passed at the gate and not by the checks: {status.passed_at_gate:,}."
    if status.waiting:
        yield f"To see what waits for a person: reflexq review list {status.id}"
    if status.uses_reference:
        yield "A reference answer decided when to retry, so only trial 1 is an unaided score."
    if status.commonest_error:
        share = f"{status.commonest_error_count:,} of {status.error:,}"
        yield f"The commonest error ({share}): {status.commonest_error}"
    if status.error:
        yield f"For the errors: reflexq results {status.id}"
        yield f"To try those tasks again: reflexq retry {status.id}"
