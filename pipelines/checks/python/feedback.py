"""Says what went wrong in the answer's code, in terms of the answer and the tests alone."""

import errno
import os
import re
import sys
from collections.abc import Iterable
from traceback import walk_stack, walk_tb
from types import FrameType

from reflexq.pipelines.checks.python.asserts import Failure
from reflexq.pipelines.text import shorten

ANSWER, SETUP = "<answer>", "<setup>"
LEFT_EARLY = "The code exited before it had run to the end. Do not call exit()."
_REFUSED = (
    "The sandbox allows no network, no new processes, no changes of permissions, and no files "
    "outside the working folder."
)


class Explainer:
    def __init__(self, memory_mb: int) -> None:
        self.sources: dict[str, str] = {}
        self._memory_mb = memory_mb
        self._folders = sorted({os.getcwd(), *sys.path}, key=len, reverse=True)

    def error(self, error: BaseException) -> str:
        if isinstance(error, AssertionError) and error.args and type(error.args[0]) is Failure:
            return self._scrubbed(str(error.args[0]))
        places = [
            (frame.f_code.co_filename, line or 0) for frame, line in walk_tb(error.__traceback__)
        ]
        if isinstance(error, SyntaxError) and error.filename == ANSWER and error.lineno:
            places.append((ANSWER, error.lineno))
        return self._scrubbed("\n".join([self._cause(error), *self._innermost_lines(places)]))

    def position(self, frame: FrameType | None) -> str:
        """Where the code is, for when it is about to be stopped."""
        places = [(one.f_code.co_filename, line) for one, line in walk_stack(frame)]
        return "\n".join(self._innermost_lines(reversed(places)))

    def line(self, file: str, number: int) -> str:
        lines = self.sources[file].split("\n")
        return shorten(lines[number - 1].strip(), 200) if 0 < number <= len(lines) else ""

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, SystemExit):
            return LEFT_EARLY if not error.code else f"The code exited with {error.code!r}."
        if isinstance(error, MemoryError):
            return f"MemoryError: the code exceeded the memory limit of {self._memory_mb} MB."
        cause = ": ".join(filter(None, [type(error).__name__, shorten(_message(error), 400)]))
        if isinstance(error, EOFError):
            return f"{cause}\nThere is no standard input to read."
        return f"{cause}\n{_REFUSED}" if _was_refused(error) else cause

    def _innermost_lines(self, places: Iterable[tuple[str, int]]) -> list[str]:
        """The innermost line of the answer, and of the tests."""
        lines = {}
        for file, number in places:
            if file == ANSWER:
                lines["answer"] = f"At line {number} of the answer: {self.line(file, number)}"
            elif file != SETUP and file in self.sources:
                lines["test"] = f"In the test: {self.line(file, number)}"
        return [lines[part] for part in sorted(lines)]

    def _scrubbed(self, text: str) -> str:
        """Without this machine's paths and addresses, which would end up in lessons."""
        for folder in self._folders:
            text = text.replace(f"{folder}/", "").replace(folder, ".")
        return re.sub(r" at 0x[0-9a-f]+", "", text)


def _message(error: BaseException) -> str:
    try:
        return str(error.msg if isinstance(error, SyntaxError) else error)
    except Exception:
        return ""


def _was_refused(error: BaseException) -> bool:
    return any(
        type(cause).__name__ == "gaierror"
        or (isinstance(cause, OSError) and cause.errno in (errno.EPERM, errno.EACCES))
        for cause in (error, error.__context__)
    )
