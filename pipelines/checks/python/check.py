"""The `python` check: the answer's code, then the tests, run to their end in the sandbox."""

import ast
from functools import lru_cache
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field, field_validator

from reflexq.pipelines.checks.answers.fences import has_whole_block
from reflexq.pipelines.checks.base import Check, Seconds, failed, passed
from reflexq.pipelines.checks.python.feedback import LEFT_EARLY
from reflexq.pipelines.checks.python.source import NOT_PYTHON
from reflexq.pipelines.checks.python.uncalled_tests import neglected_function
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import InputError, TaskFault
from reflexq.pipelines.sandbox.limits import Limits
from reflexq.pipelines.sandbox.runner import run_isolated
from reflexq.pipelines.sandbox.watch import Outcome
from reflexq.pipelines.task import Task, Verdict
from reflexq.pipelines.text import shorten

_HARNESS = "reflexq.pipelines.checks.python.harness:run"
_FAILURES_SHOWN = 3


class PythonCheck(Check):
    runs_code: ClassVar[bool] = True

    tests: str | list[str] | None = None
    setup: str | None = None
    timeout: Seconds = 10
    memory_mb: Annotated[int, Field(ge=64, le=1 << 20)] = 1024

    @field_validator("tests", mode="before")
    @classmethod
    def _source_or_statements(cls, tests: object) -> object:
        parts = tests if isinstance(tests, list | tuple) else [tests]
        if tests is not None and not all(isinstance(part, str) for part in parts):
            raise ValueError('give Python source, or a list such as ["assert f(1) == 2"].')
        return tests

    @property
    def _tests(self) -> list[str]:
        tests = self.tests if isinstance(self.tests, list) else [self.tests or ""]
        return [test for test in tests if test.strip()]

    def prepare(self, folder: Path | None) -> Self:
        _require_python('"setup"', self.setup or "")
        for number, test in enumerate(self._tests, start=1):
            _require_python(f"test {number}" if isinstance(self.tests, list) else '"tests"', test)
        _require_called("\n".join(self._tests))
        return self

    def is_finished(self, answer: str) -> bool:
        return has_whole_block(answer)

    def run(self, task: Task, answer: str, context: Context) -> Verdict:
        arguments = {
            "reply": answer,
            "prompt": task.prompt,
            "setup": self.setup or "",
            "tests": self._tests,
            "memory_mb": self.memory_mb,
        }
        limits = Limits(cpu_seconds=self.timeout, memory_mb=self.memory_mb)
        outcome = run_isolated(
            _HARNESS, arguments, limits, allow_unsandboxed=context.host.allow_unsandboxed
        )
        return _verdict(outcome, len(self._tests))


def _verdict(outcome: Outcome, test_count: int) -> Verdict:
    reported = outcome.latest()
    if "setup" not in reported or reported["setup"]:
        fault = reported.get("setup") or f"it {outcome.stopped or 'exited'}."
        raise TaskFault(f"The python check's setup failed: {fault}")
    code = reported.get("code")
    if "code" in reported and code is None:
        return failed("The answer holds no Python code. Give the code in a ```python block.")
    if reported.get("answer"):
        return failed(reported["answer"], code)

    results = [report["test"] for report in outcome.reports if "test" in report]
    failures = [result for result in results if result]
    if outcome.stopped:
        failures.insert(0, f"The code {outcome.stopped}.\n{reported.get('position', '')}".strip())
    elif "answer" not in reported or len(results) < test_count:
        failures.insert(0, LEFT_EARLY)
    if not failures:
        return passed(code, weak=None if test_count else "no_tests")
    # A limit can be exceeded by code that passed every test.
    passes = min(results.count(None), max(test_count - 1, 0))
    tally = [f"{passes} of {test_count} tests passed."] if test_count > 1 else []
    shown = list(dict.fromkeys(failures))[:_FAILURES_SHOWN]
    return failed("\n".join(tally + shown), code, score=passes / max(test_count, 1))


@lru_cache(maxsize=1024)
def _require_python(field: str, source: str) -> None:
    try:
        compile(source, field, "exec", dont_inherit=True)
    except NOT_PYTHON as error:
        cause = f"{error}."
        if isinstance(error, SyntaxError) and error.lineno:
            line = "".join(source.split("\n")[error.lineno - 1 : error.lineno]).strip()
            cause = f'{error.msg}, in its line {error.lineno}: "{shorten(line, 80)}".'
        raise InputError(f"{field} is not valid Python: {cause}") from None


@lru_cache(maxsize=1024)
def _require_called(tests: str) -> None:
    if "def " in tests and (name := neglected_function(ast.parse(tests))):
        raise InputError(
            f'the tests define "{name}" but never call it, so it would check nothing. '
            f"End them with a call such as {name}(the_function_to_test)."
        )
