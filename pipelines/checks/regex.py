"""The `regex` check: the pattern is found in the answer."""

from pathlib import Path
from typing import Self

import regex

from reflexq.pipelines.checks.base import Check, CheckContext, Seconds, failed, passed
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.task import Task, Verdict
from reflexq.pipelines.text import shorten


class RegexCheck(Check):
    pattern: str
    timeout: Seconds = 2

    def prepare(self, folder: Path | None) -> Self:
        if not self.pattern:
            raise InputError("the pattern is empty, so every answer would pass.")
        try:
            regex.compile(self.pattern)
        except (regex.error, RecursionError, OverflowError) as error:
            raise InputError(
                f'the pattern "{shorten(self.pattern, 80)}" is not a regular expression: {error}. '
                "Put a backslash before a character that is meant literally."
            ) from None
        return self

    def run(self, task: Task, answer: str, context: CheckContext) -> Verdict:
        try:
            found = regex.search(self.pattern, answer, timeout=self.timeout, concurrent=True)
        except (TimeoutError, MemoryError):
            return failed(f"No match for the pattern was found within {self.timeout:g} s.")
        return passed(found[0]) if found else failed(self._feedback())

    def _feedback(self) -> str:
        # A pattern that only spells out words or numbers is the answer itself.
        if not regex.search(r"\\[dDwWSpP]|(?<!\\)(?:\[|\{\d|\.[*+])", self.pattern):
            return "The answer does not contain the required text."
        return f"The answer must match the regular expression {shorten(self.pattern, 300)}"
