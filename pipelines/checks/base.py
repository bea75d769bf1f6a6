"""What every check has in common."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from reflexq.pipelines.task import Task, Verdict
from reflexq.pipelines.text import shorten, well_formed

MAX_FEEDBACK_CHARS = 1500

Seconds = Annotated[float, Field(gt=0, le=3600)]


@dataclass(frozen=True)
class CheckContext:
    """What the worker, and never a task file, decides about how checks run."""

    allow_unsandboxed: bool = False


class Check(BaseModel):
    """A way to judge an answer. Its fields are the arguments that a task file gives it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    uses_reference: ClassVar[bool] = False
    runs_code: ClassVar[bool] = False

    feedback: str | None = None
    """Given on failure in place of the check's own feedback."""

    def prepare(self, folder: Path | None) -> Self:
        """The check as workers should get it. Raises `InputError` if it could never work.

        Runs at submission, once a row, so it should cache whatever is slow.
        `folder` holds the task file.
        """
        return self

    @abstractmethod
    def run(self, task: Task, answer: str, context: CheckContext) -> Verdict:
        """Judge one answer. However absurd it is, that is a verdict and not an exception."""


def passed(value: JsonValue, *, score: float = 1.0, weak: bool = False) -> Verdict:
    return Verdict(passed=True, score=score, value=value, weak=weak)


def failed(feedback: str, value: JsonValue = None, *, score: float = 0.0) -> Verdict:
    return Verdict(passed=False, score=score, feedback=presentable(feedback), value=value)


def presentable(feedback: str) -> str:
    """The feedback made fit for a prompt, whatever part of an answer it quotes."""
    return well_formed(shorten(feedback, MAX_FEEDBACK_CHARS)).replace("\0", "\\0")
