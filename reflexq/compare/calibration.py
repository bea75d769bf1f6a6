"""Scores judges against answers whose verdicts are known. A judge's work is a batch."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from reflexq.compare.stats import Pairs, mcnemar, wilson
from reflexq.files.formats.options import ReadingOptions
from reflexq.files.formats.rows import Faults, Row, plain_name
from reflexq.files.records import record_rows
from reflexq.files.tasks.columns import require_named
from reflexq.files.tasks.question import Question
from reflexq.pipelines.common.validation import validate
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.records import Record, Result
from reflexq.pipelines.task import Task

_LABELS = {
    **dict.fromkeys(("true", "1", "yes", "pass", "passed"), True),
    **dict.fromkeys(("false", "0", "no", "fail", "failed"), False),
}


class Fields(NamedTuple):
    """The names that a labelled file gives to its parts."""

    prompt: str = "prompt"
    answer: str = "answer"
    label: str = "passed"


class Agreement(Record):
    """Between a judge and the labels, over the answers on which it gave a verdict."""

    agreed: int
    total: int
    low: float
    high: float
    kappa: float | None
    """Cohen's kappa. None if the judge and the labels all give one and the same verdict."""
    false_passes: int
    bad: int
    """Answers that are labelled as failures."""
    false_failures: int


class Calibration(Record):
    judge: str
    batch: str
    no_verdict: int
    agreement: Agreement | None
    best_threshold: float | None
    """Fitted on these same answers, so it is optimistic. None if no threshold beats chance."""
    at_best_threshold: Agreement | None
    tokens: int


class Duel(Record):
    """Two judges, on the answers to which both gave a verdict."""

    first: str
    second: str
    only_first_right: int
    only_second_right: int
    p: float


class Report(Record):
    answers: int
    labelled_passed: int
    judges: list[Calibration]
    duels: list[Duel]


def read_labelled(path: Path, fields: Fields, limit: int | None = None, **how: Any) -> list[Task]:
    """An answer goes in its task's workspace, and its label in `metadata`, unseen by the judge."""
    tasks, options = [], validate(ReadingOptions, how, noun="option")
    if unused := [one for one in options.columns if not one.startswith(("prompt.", "metadata."))]:
        raise InputError(f'Here --column takes prompt.NAME or metadata.NAME, not "{unused[0]}".')
    names: dict[str, None] = {}
    with Faults() as faults:
        for row in islice(record_rows(path, options, fields), limit):
            try:
                tasks.append(_as_task(row, fields, options.columns))
                names |= dict.fromkeys(row.fields)
            except InputError as error:
                faults.add(row.place, error)
    require_named(options, names)
    return tasks


def report_on(judged: Mapping[str, tuple[str, Sequence[Result]]]) -> Report:
    """Given each judge's batch id and results."""
    results = {judge: rows for judge, (_, rows) in judged.items()}
    labels = [_label(result) for result in next(iter(results.values()))]
    return Report(
        answers=len(labels),
        labelled_passed=sum(labels),
        judges=[_calibration(judge, *one) for judge, one in judged.items()],
        duels=list(_duels(results)),
    )


def agreement(verdicts_and_labels: Sequence[tuple[bool, bool]]) -> Agreement:
    both, false_passes, false_failures, neither = Pairs.of(verdicts_and_labels)
    total, agreed = len(verdicts_and_labels), both + neither
    passes, good = both + false_passes, both + false_failures
    by_chance = passes * good + (total - passes) * (total - good)
    low, high = wilson(agreed, total)
    return Agreement(
        agreed=agreed,
        total=total,
        low=low,
        high=high,
        kappa=(agreed * total - by_chance) / (total**2 - by_chance)
        if by_chance < total**2
        else None,
        false_passes=false_passes,
        bad=total - good,
        false_failures=false_failures,
    )


def _as_task(read: Row, fields: Fields, columns: Mapping[str, str]) -> Task:
    if not isinstance(row := read.require(), dict):
        raise InputError(f"each line must be an object with {', '.join(fields)}.")
    for part, name in fields._asdict().items():
        if name not in row:
            raise InputError(f'there is no "{name}". If it has another name, give --{part}-field.')
    if not isinstance(row[fields.answer], str):
        raise InputError(f'"{fields.answer}" must be text.')
    if (label := _LABELS.get(str(row[fields.label]).strip().lower())) is None:
        raise InputError(f'"{fields.label}" must be true or false.')
    parts = {"metadata": {"label": label}, "workspace": {"answer": row[fields.answer]}}
    task = {"prompt": row[fields.prompt], "system": row.get("system") or None, **parts}
    return validate(Task, _question(row, fields, columns).completed(task, row, read.in_table))


def _question(row: Mapping[str, Any], fields: Fields, columns: Mapping[str, str]) -> Question:
    names = {plain_name(name): name for name in row}
    found = {k: names[plain_name(v)] for k, v in columns.items() if plain_name(v) in names}
    parts = {k.removeprefix("prompt."): v for k, v in found.items() if k.startswith("prompt.")}
    return Question(row, parts, {*fields, *found.values()})


def _calibration(judge: str, batch: str, results: Sequence[Result]) -> Calibration:
    judged = list(filter(_has_verdict, results))
    # Rank by kappa, since passing everything can win on agreement. The strictest wins a tie.
    sweep = {
        threshold: agreement([(_passes_at(threshold, one), _label(one)) for one in judged])
        for threshold in sorted({_out_of_ten(one) for one in judged}, reverse=True)
    }
    useful = [threshold for threshold, found in sweep.items() if (found.kappa or 0) > 0]
    best = max(useful, key=lambda threshold: sweep[threshold].kappa or 0, default=None)
    return Calibration(
        judge=judge,
        batch=batch,
        no_verdict=len(results) - len(judged),
        agreement=agreement([(one.passed, _label(one)) for one in judged]) if judged else None,
        best_threshold=best,
        at_best_threshold=None if best is None else sweep[best],
        tokens=sum(result.usage.tokens for result in results),
    )


def _duels(results: Mapping[str, Sequence[Result]]) -> Iterator[Duel]:
    first, *others = results
    for second in others:
        pairs = Pairs.of(
            (one.passed == _label(one), other.passed == _label(other))
            for one, other in zip(results[first], results[second], strict=True)
            if _has_verdict(one) and _has_verdict(other)
        )
        yield Duel(
            first=first,
            second=second,
            only_first_right=pairs.wins,
            only_second_right=pairs.losses,
            p=mcnemar(pairs.wins, pairs.losses),
        )


def _passes_at(threshold: float, result: Result) -> bool:
    """A failed criterion fails an answer at any threshold."""
    has_failed_one = any(opinion.failed_criteria for opinion in result.trials[0].opinions)
    return _out_of_ten(result) >= threshold and not has_failed_one


def _out_of_ten(result: Result) -> float:
    return round(10 * (result.score or 0), 6)


def _has_verdict(result: Result) -> bool:
    return result.status in ("passed", "failed")


def _label(result: Result) -> bool:
    return bool(result.metadata["label"])
