"""Says in plain words what a comparison shows, and what a reader must know to trust it."""

from collections.abc import Iterator, Mapping
from typing import get_args

from reflexq.compare.analysis import Arms
from reflexq.compare.arms import MEMORY_ARMS, Measure
from reflexq.compare.plan import MOST_TRIALS, Plan
from reflexq.compare.report import Conclusion, PairedTest, Rate, Report
from reflexq.compare.stats import ALPHA, mcnemar
from reflexq.workers.ledger.totals.status import STEERED, BatchStatus

_CHOOSING = ("own", "retrieved")
_UNCLEAR = "Errors leave the answer unclear."
_NAMES = {
    "own": "the default way of retrying",
    "resample": "resampling",
    "both": "showing both lessons and examples",
}
_FINDINGS = {
    "better": "{} helped.",
    "worse": "{} did harm.",
    "not_shown": "{} did not help measurably.",
}
_RANKINGS = {
    "better": "{} beat {}.",
    "worse": "{} did worse than {}.",
    "not_shown": "{} did not measurably beat {}.",
}


def verdict(
    conclusion: Conclusion, test: PairedTest, arms: Arms, uses_reference: bool = False
) -> str:
    """Where a reference steered the retries, the first try comes before any claim about them."""
    headline = _headline(conclusion, test)
    gain = (
        f"{points(test.difference)} points "
        f"(95% interval {points(test.low)} to {points(test.high)}), {_p_is(test.p)}"
    )
    first, final = (_solved(test, arms, measure) for measure in get_args(Measure))
    if test.measure == "first_try":
        return f"{headline} On the first try, {first}: {gain}."
    said = f"{headline} In the end, {final}: {gain}."
    if uses_reference:
        return f"On the first try, {first}. A reference answer then decided what to retry. {said}"
    return said


def on_overlap(plan: Plan) -> Iterator[str]:
    if overlap := plan.split.overlap:
        yield (
            f"Held-out tasks that are among those to learn on, under any id: {overlap:,} of "
            f"{len(plan.split.held_out):,}. None is shown what it or its twin taught."
        )


def notes(plan: Plan, report: Report, statuses: Mapping[str, BatchStatus]) -> list[str]:
    """`statuses` are by batch id."""
    return [
        *([STEERED] if report.uses_reference else ()),
        *on_overlap(plan),
        *_on_the_test(report),
        *(_on_the_gain(report) if report.conclusion == "better" else ()),
        *_on_resampling(report),
        *_on_errors(report),
        *_on_checks(plan),
        *_on_batches(plan, statuses),
    ]


def points(difference: float) -> str:
    return f"{difference * 100:+z.0f}"


def p_value(p: float) -> str:
    """A value below the threshold is never rounded up to it."""
    if p < 0.001:
        return "<0.001"
    return f"{min(p, ALPHA - 0.001) if p < ALPHA else p:.3f}"


def _p_is(p: float) -> str:
    shown = p_value(p)
    return f"p < {shown[1:]}" if shown.startswith("<") else f"p = {shown}"


def _solved(test: PairedTest, arms: Arms, measure: Measure) -> str:
    shares = ((arm, _share(getattr(arms[arm], measure))) for arm in (test.arm, test.other))
    return " and ".join(f'"{arm}" solved {share}' for arm, share in shares)


def _share(rate: Rate) -> str:
    return f"{rate.solved:,} of {rate.total:,} ({rate.rate:.0%})"


def _headline(conclusion: Conclusion, test: PairedTest) -> str:
    if conclusion == "unclear":
        return _UNCLEAR
    if test.other in MEMORY_ARMS or test.other == "resample":
        ours, theirs = (_NAMES.get(arm, f"the {arm} arm") for arm in (test.arm, test.other))
        return _RANKINGS[conclusion].format(ours.capitalize(), theirs)
    return _FINDINGS[conclusion].format("Memory" if test.arm in MEMORY_ARMS else "Retrying")


def _on_the_test(report: Report) -> Iterator[str]:
    test = report.primary
    if mcnemar(report.held_out_tasks, 0) >= ALPHA:
        yield "With so few tasks scored, no difference could have been significant."
    elif (test.p < ALPHA) == (test.low <= 0 <= test.high):
        yield "The interval, which is approximate, disagrees with the exact test. The test decides."


def _on_the_gain(report: Report) -> Iterator[str]:
    subject = report.primary.arm
    for test in report.secondary:
        is_placebo = (test.other, test.measure) == ("random", "first_try")
        if is_placebo and (test.difference <= 0 or (test.p_holm or 0) >= ALPHA):
            yield (
                f'"{subject}" did not measurably beat random lessons, the placebo, '
                "so the gain may not come from choosing the right ones."
            )
    ours = report.arms[subject].tokens_per_solved or 0
    cheaper = [
        f'"{name}"'
        for name, arm in report.arms.items()
        if name not in MEMORY_ARMS and arm.tokens_per_solved and arm.tokens_per_solved < ours
    ]
    if cheaper:
        yield f'For each solved task, "{subject}" took more tokens than {" and ".join(cheaper)}.'


def _on_resampling(report: Report) -> Iterator[str]:
    if (ours := report.arms.get("resample")) is None:
        return
    name = report.primary.arm
    theirs, most = report.arms[name], max(one.trials for one in ours.outcomes.values())
    learning = ", learning included" if theirs.learning_tokens else ""
    said = (
        f'Resampling was allowed the {theirs.tokens:,} tokens that "{name}" spent{learning}. '
        f"It used {ours.tokens:,}, and its most-sampled task had {most} "
        f"{'trial' if most == 1 else 'trials'}."
    )
    if ours.tokens < theirs.tokens:
        said += (
            " It could use no more: every task had passed its check, had none, ended in an error "
            f"or had {MOST_TRIALS} trials."
        )
    yield said


def _on_errors(report: Report) -> Iterator[str]:
    if counts := [f'{arm.errors:,} in "{name}"' for name, arm in report.arms.items() if arm.errors]:
        without = "does not hold" if report.conclusion == "unclear" else "is the same"
        yield (
            f"Tasks that ended in an error are counted as unsolved: {', '.join(counts)}. "
            f"With them left out, the primary test's finding {without}. "
            "`reflexq results BATCH` gives the causes."
        )
    if report.learning_errors:
        yield f"Tasks that ended in an error while learning: {report.learning_errors:,}."


def _on_checks(plan: Plan) -> Iterator[str]:
    tasks = plan.split.held_out
    if hidden := sum(bool(task.hidden_check) for task in tasks):
        yield f"The hidden check is the score for {hidden:,} of {len(tasks):,} tasks."


def _on_batches(plan: Plan, statuses: Mapping[str, BatchStatus]) -> Iterator[str]:
    for stage in plan.stages:
        if stage.name in MEMORY_ARMS and not statuses[stage.batch_id].trials_with_recall:
            yield f'"{stage.name}" recalled nothing, so its prompts were those of no memory.'
        if stage.name in _CHOOSING and stage.name in plan.design.arms:
            yield from (f'In "{stage.name}": {one}' for one in statuses[stage.batch_id].choices)
    if without := sum(status.trials_without_recall for status in statuses.values()):
        yield f"Trials that had no recall, as when Chroma was down: {without:,}."
    if form_only := sum(status.form_only for status in statuses.values()):
        yield f"Passes that checked only the form, over all batches: {form_only:,}."
    if weak := sum(status.weak for status in statuses.values()):
        yield f"Weak passes, which show only that the code ran, over all batches: {weak:,}."
