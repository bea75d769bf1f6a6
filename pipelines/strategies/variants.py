"""The other built-in strategies."""

from collections.abc import Mapping
from typing import Any, ClassVar

from reflexq.pipelines.checks.judges.rubric import RubricCheck
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.models.messages import Message
from reflexq.pipelines.options import Options
from reflexq.pipelines.prompts.variables import actor_prompt
from reflexq.pipelines.strategies.base import Strategy
from reflexq.pipelines.strategies.critic import CriticCheck
from reflexq.pipelines.task import Task, as_list
from reflexq.pipelines.tools.base import Tool
from reflexq.pipelines.tools.use import run_hooks

SAMPLING_TEMPERATURE = 0.8
"""For a fresh sample. Some servers are greedy by default, and would repeat their answer."""


class Auto(Strategy):
    """The default. The batch chooses among Reflexion, `Feedback` and `Resample` as it goes."""


class Feedback(Strategy):
    """Try again with the last answer and its feedback, and buy no reflection."""

    def reflects(self, task: Task) -> bool:
        return False


class Resample(Strategy):
    """The baseline to beat: try again, without showing the earlier trials."""

    defaults: ClassVar[Mapping[str, Any]] = {"temperature": SAMPLING_TEMPERATURE, "memory": "own"}

    def prompt(self, context: Context) -> list[Message]:
        return actor_prompt(context, afresh=True)

    def reflects(self, task: Task) -> bool:
        return False


class SelfRefine(Strategy):
    """Draft, critique against criteria, revise (Madaan et al. 2023)."""

    defaults: ClassVar[Mapping[str, Any]] = {"check": {"type": "rubric"}}
    draws_lessons = False

    def reflects(self, task: Task) -> bool:
        """A rubric's feedback is already a critique."""
        return not _has_check(task, "rubric")

    def reflect(self, context: Context) -> str:
        return RubricCheck().critique(context)


class Critic(Strategy):
    """Draft, test the draft's claims with tools, revise on the evidence (Gou et al. 2024)."""

    defaults: ClassVar[Mapping[str, Any]] = {"check": {"type": "critic"}}
    draws_lessons = False

    def tools(self, context: Context) -> list[Tool]:
        """The task's tools are the critic's."""
        return []

    def reflects(self, task: Task) -> bool:
        return not _has_check(task, "critic")

    def reflect(self, context: Context) -> str:
        run_hooks("setup", context)
        critique = CriticCheck().critique(context)
        run_hooks("reset", context)
        return critique

    def most_calls(self, task: Task, options: Options) -> int:
        calls = super().most_calls(task.model_copy(update={"tools": None}), options)
        return calls + self.reflects(task) * (options.max_trials - 1) * options.max_steps


class Given(Strategy):
    """Checks an answer that came with the task, as `answer` in its workspace."""

    defaults: ClassVar[Mapping[str, Any]] = {"max_trials": 1, "memory": "own"}

    def check_task(self, task: Task) -> None:
        if not isinstance(task.workspace.get("answer"), str):
            raise InputError('the strategy "given" needs text under "answer" in its workspace.')

    def act(self, context: Context) -> str:
        return str(context.workspace["answer"])

    def reflects(self, task: Task) -> bool:
        return False

    def most_calls(self, task: Task, options: Options) -> int:
        return super().most_calls(task, options) - options.max_trials


def _has_check(task: Task, name: str) -> bool:
    return any(check["type"] == name for check in as_list(task.check))
