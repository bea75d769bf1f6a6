"""Tries a user's templates at submission: a slip in one would end every task in an error."""

from reflexq.pipelines.briefs import actor_prompt, brief, reflector_prompt
from reflexq.pipelines.context import Context
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Action, Example, Run, Trial
from reflexq.pipelines.task import Task


def rehearse(task: Task, options: Options) -> None:
    """Raises `TaskFault`."""
    actions = [Action(tool="python", input="{}", observation="")]
    trial = Trial(answer="", passed=False, feedback="", reflection="A note.", actions=actions)
    failed = Run(trials=[trial])
    fixed = failed.with_trial(Trial(answer="", passed=True))
    tools = [{"name": "python", "description": "", "text": "code", "parameters": "{}"}]
    for language in ("en", "zh"):
        spoken = options.model_copy(update={"language": language})
        actor_prompt(Context(task, spoken))
        context = Context(task, spoken, failed)
        context.lessons, context.examples = ["A lesson."], [Example(task="", answer="")]
        actor_prompt(context)
        reflector_prompt(context)
        reflector_prompt(Context(task, spoken, fixed))
        brief("tools", context, tools=tools, native=False)
        brief("nudge", context, why="max_steps")
        brief("critic", context, draft="", failure=None, finding=None)
        brief("self_test", context, count=1)
        judged = {"persona": None, "criteria": [""], "scored": True, "rows": None, "again": False}
        brief("judge", context, draft="", failure=None, trial=trial, **judged)
