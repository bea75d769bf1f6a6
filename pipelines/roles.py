"""What the actor, the evaluator and the reflector do, apart from where and when they do it."""

from collections.abc import Callable, Sequence

from reflexq.pipelines.checks import CheckContext, run_checks
from reflexq.pipelines.errors import TaskFault
from reflexq.pipelines.options import Options
from reflexq.pipelines.prompts import Message, render
from reflexq.pipelines.records import Example, Reply, Run, Trial
from reflexq.pipelines.reflection import Reflection, read_reflection
from reflexq.pipelines.task import Task, as_list

Ask = Callable[[list[Message]], Reply]


def actor_prompt(
    task: Task, run: Run, options: Options, lessons: Sequence[str], examples: Sequence[Example] = ()
) -> list[Message]:
    previous = run.trials[-1] if run.trials and options.strategy != "resample" else None
    messages = render(
        "actor",
        options,
        task=_visible(task),
        lessons=lessons,
        examples=examples,
        previous=previous,
        reflections=_latest_reflections(run, options),
    )
    if task.system and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": task.system})
    return messages


def reflector_prompt(task: Task, run: Run, options: Options) -> list[Message]:
    *earlier, trial = run.trials
    return render(
        "contrast" if trial.passed else "reflector",
        options,
        task=_visible(task),
        trial=trial,
        earlier=earlier,
        stuck=_is_stuck(run),
        reflections=_latest_reflections(run, options),
    )


def act(
    task: Task,
    run: Run,
    options: Options,
    lessons: Sequence[str],
    ask: Ask,
    examples: Sequence[Example] = (),
) -> Trial:
    reply = ask(actor_prompt(task, run, options, lessons, examples))
    if reply.is_empty:
        raise TaskFault("The model's replies were empty each time it was asked.")
    return Trial(answer=reply.answer, cut_off=reply.cut_off)


def evaluate(task: Task, run: Run, context: CheckContext) -> Run:
    trial = run.trials[-1]
    verdict = run_checks(as_list(task.check), task, trial.answer, context)
    if trial.cut_off and not verdict.passed:
        feedback = f"{verdict.feedback} The answer was cut off at the token limit: be briefer."
        verdict = verdict.model_copy(update={"feedback": feedback})
    return run.amending(**dict(verdict))


def reflect(task: Task, run: Run, options: Options, ask: Ask) -> Reflection:
    reply = ask(reflector_prompt(task, run, options))
    return read_reflection(reply.answer, reply.cut_off)


def sum_up(lessons: Sequence[str], options: Options, ask: Ask) -> str | None:
    """One principle behind related lessons."""
    reply = ask(render("principle", options, lessons=lessons))
    found = read_reflection(reply.answer, reply.cut_off).lessons
    return found[0] if found else None


def check_hidden(task: Task, run: Run, context: CheckContext) -> Run:
    best = run.best
    assert best is not None, "the loop checks a trial before it asks for the hidden check"
    verdict = run_checks(as_list(task.hidden_check), task, best.answer, context)
    return run.replacing(hidden_passed=verdict.passed)


def _visible(task: Task) -> dict[str, object]:
    """What a template may see of a task. Its checks hold the answers, so they are left out."""
    return {"id": task.id, "prompt": task.prompt, "system": task.system, "metadata": task.metadata}


def _is_stuck(run: Run) -> bool:
    """The same failure has come back, or three trials have brought no better score."""
    *earlier, trial = run.trials
    repeats = any(before.feedback == trial.feedback for before in earlier)
    return repeats or (len(earlier) >= 2 and (trial.score or 0) <= (earlier[-2].score or 0))


def _latest_reflections(run: Run, options: Options) -> list[str]:
    distinct = dict.fromkeys(trial.reflection for trial in reversed(run.trials))
    return [text for text in distinct if text][: options.max_reflections][::-1]
