"""A task's list of checks, in the JSON form that crosses the broker."""

import json
from pathlib import Path
from statistics import fmean

from reflexq.pipelines.checks.base import Check, CheckContext, failed, presentable
from reflexq.pipelines.checks.registry import check_class
from reflexq.pipelines.errors import InputError, TaskFault
from reflexq.pipelines.task import CheckSpec, Task, Verdict
from reflexq.pipelines.text import strip_reasoning, well_formed
from reflexq.pipelines.validation import validate

MAX_ANSWER_CHARS = 500_000


def parse_checks(spec: CheckSpec | list[CheckSpec], folder: Path | None = None) -> list[CheckSpec]:
    """Validate one check or several, and return them as workers should get them.

    Relative paths are looked for in `folder`, then in the current directory.
    """
    specs = spec if isinstance(spec, list | tuple) else [spec]
    if not specs:
        raise InputError("the list of checks is empty. Give at least one check.")
    return [_parse(one, folder) for one in specs]


def run_checks(specs: list[CheckSpec], task: Task, answer: str, context: CheckContext) -> Verdict:
    """Judge an answer by every check. It passes only if they all do.

    Raises `TaskFault`, `Blocked` or `Unavailable`, and never because of the answer.
    """
    try:
        checks = [_build(spec) for spec in specs]
    except InputError as error:
        raise TaskFault(f"This worker cannot run the task's check: {error}") from None
    if len(answer) > MAX_ANSWER_CHARS:
        return failed(f"The answer is too long: keep it under {MAX_ANSWER_CHARS:,} characters.")
    answer = strip_reasoning(well_formed(answer))
    return _combine([_run(check, task, answer, context) for check in checks])


def uses_reference(specs: list[CheckSpec]) -> bool:
    """Whether a reference answer decides the verdict."""
    return any(check_class(spec["type"]).uses_reference for spec in specs)


def runs_code(specs: list[CheckSpec]) -> bool:
    """Whether the checks need the sandbox."""
    return any(check_class(spec["type"]).runs_code for spec in specs)


def _parse(spec: CheckSpec, folder: Path | None) -> CheckSpec:
    if not isinstance(spec, dict):
        raise InputError('a check is an object, such as {"type": "match", "answer": "Paris"}.')
    check_class(spec.get("type"))
    try:
        _require_json(spec)
        check = _build(spec).prepare(folder)
    except InputError as error:
        raise InputError(f"{spec['type']} check: {error}") from None
    return {"type": spec["type"], **check.model_dump(exclude_unset=True, by_alias=True)}


def _require_json(spec: CheckSpec) -> None:
    try:
        json.dumps(spec, allow_nan=False, ensure_ascii=False, default=str).encode()
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"it cannot be written as JSON: {error}.") from None


def _build(spec: CheckSpec) -> Check:
    fields = {name: value for name, value in spec.items() if name != "type"}
    return validate(check_class(spec.get("type")), fields)


def _run(check: Check, task: Task, answer: str, context: CheckContext) -> Verdict:
    verdict = check.run(task, answer, context)
    if check.feedback and not verdict.passed:
        return verdict.model_copy(update={"feedback": check.feedback})
    return verdict


def _combine(verdicts: list[Verdict]) -> Verdict:
    failures = dict.fromkeys(verdict.feedback for verdict in verdicts if not verdict.passed)
    return Verdict(
        passed=not failures,
        score=fmean(verdict.score for verdict in verdicts),
        feedback=presentable("\n".join(failures)),
        value=next((verdict.value for verdict in verdicts if verdict.value is not None), None),
        weak=all(verdict.weak for verdict in verdicts),
    )
