"""The prompts that a task in a given state is sent."""

from reflexq.pipelines import briefs
from reflexq.pipelines.context import Context


def actor_prompt(task, run, options, lessons, examples=()):
    context = Context(task, options, run, "actor")
    context.lessons, context.examples = lessons, examples
    return briefs.actor_prompt(context)


def reflector_prompt(task, run, options):
    return briefs.reflector_prompt(Context(task, options, run, "reflector"))
