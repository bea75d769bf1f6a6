"""The `critic` check: a model tests the answer's claims with tools, and says what it found."""

import re
from typing import ClassVar

from reflexq.pipelines.checks.base import Check, failed, passed, presentable
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import TaskFault
from reflexq.pipelines.options import Options
from reflexq.pipelines.prompts.rendering import trajectory
from reflexq.pipelines.prompts.variables import prompt_for
from reflexq.pipelines.records import Trial
from reflexq.pipelines.task import Task, Verdict
from reflexq.pipelines.text import shorten
from reflexq.pipelines.tools.loop import use_tools
from reflexq.pipelines.tools.use import tools_of

_OPENING = r"\W*(?:(?:answer|verdict|结论|答案)\W+|the (?:draft|answer|draft answer) is )?"
_WRONG = r"incorrect|wrong|not correct|错误|不正确"
_FAILS = re.compile(rf"{_OPENING}(?:{_WRONG})", re.IGNORECASE)
# "Correct" must be a clause of its own, and not be taken back: "Correct total is 72" is no pass.
_PASSES = re.compile(
    rf"{_OPENING}(?:correct|正确)\**(?:[.!,。！，\n]|\s*\Z)(?!.*(?:{_WRONG}|\b(?:no|not|but)\b|但|不))",
    re.IGNORECASE | re.DOTALL,
)
_EVIDENCE_CHARS = 1000


class CriticCheck(Check):
    runs_code: ClassVar[bool] = True

    def most_calls(self, options: Options) -> int:
        return options.max_steps + 2

    def run(self, task: Task, answer: str, context: Context) -> Verdict:
        finding = _investigate(answer, context)
        said = read_verdict(finding.answer)
        if said is None:
            again = prompt_for("critic", context, draft=answer, failure=None, finding=finding)
            said = read_verdict(context.ask(again, role="judge").answer)
        if said is None:
            raise TaskFault(
                "The critic gave no verdict that could be read, though it was asked twice."
            )
        return passed(None, weak="critic") if said else failed(_in_words(finding))

    def critique(self, context: Context) -> str:
        """A critique of the latest answer, which another check has failed."""
        return _in_words(_investigate(context.trials[-1].answer, context))


def read_verdict(conclusion: str) -> bool | None:
    return False if _FAILS.match(conclusion) else True if _PASSES.match(conclusion) else None


def _investigate(draft: str, context: Context) -> Trial:
    task = context.task
    tools = tools_of(task if task.tools else task.model_copy(update={"tools": ["python"]}))
    opening = prompt_for("critic", context, draft=draft, failure=context.failure, finding=None)
    return use_tools(opening, tools, context, "judge", must_act=True)


def _in_words(finding: Trial) -> str:
    evidence = trajectory(finding.actions, _EVIDENCE_CHARS)
    return presentable(f"{evidence}\n{shorten(finding.answer, 400)}".strip())
