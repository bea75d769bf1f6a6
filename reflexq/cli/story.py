"""One task's story, as a tree."""

import json
from collections.abc import Mapping

from rich.text import Text
from rich.tree import Tree

from reflexq.cli.terminal import STYLES, count, plain
from reflexq.pipelines.records import Action, Opinion, Result, Review, Trial
from reflexq.pipelines.text import shorten

_STOPS: dict[str | None, str] = {
    "no_progress": "its score had stopped improving",
    "repeated_answer": "it gave the same answer again",
    "max_task_tokens": "it had used its tokens",
    "max_task_seconds": "it had used its time",
    "overturned": "a recheck overturned its pass",
}
_HALTS: dict[str | None, str] = {
    "max_steps": "it had used its steps",
    "circling": "it was going in circles",
    "budget": "the task had used its budget",
}
_WEAK: dict[str | None, str] = {
    None: "weakly",
    "no_tests": "only by running",
    "self_written_tests": "only by its own tests",
    "critic": "only on its critic's word",
    "timeout": "only because nobody reviewed it",
}


def story(prompt: str, result: Result, lessons: Mapping[str, str]) -> Tree:
    """`lessons` gives the text of each lesson's id."""
    usage = f" ({count(result.usage.calls, 'call')}, {count(result.usage.tokens, 'token')})"
    tree = Tree(Text.assemble(_heading(f"Task {result.id}", result.status), (usage, "dim")))
    tree.add(labelled("Prompt", prompt))
    for number, trial in enumerate(result.trials, 1):
        branch = tree.add(_heading(f"Trial {number}", _verdict(trial)))
        for label, text in _parts(trial, lessons):
            if text is not None:
                branch.add(labelled(label, text))
    if result.stop_reason in _STOPS:
        tree.add(labelled("Stopped", _STOPS[result.stop_reason]))
    for key, entry in result.workspace.items():
        latest = shorten(json.dumps(entry.versions[-1].value, ensure_ascii=False), 500)
        tree.add(labelled(f"Workspace, {key} (version {len(entry.versions)})", latest))
    if result.hidden_passed is not None:
        tree.add(_heading("Hidden check", "passed" if result.hidden_passed else "failed"))
    if result.hidden_error:
        tree.add(labelled("Hidden check, no verdict", result.hidden_error))
    if result.error:
        tree.add(labelled("Error", result.error))
    return tree


def for_review(prompt: str, result: Result) -> Tree:
    """What a person needs in order to decide."""
    trial = next(one for one in reversed(result.trials) if one.answer == result.answer)
    tree = Tree(_heading(f"Task {result.id}", _verdict(trial)))
    tree.add(labelled("Prompt", prompt))
    tree.add(labelled("Answer", trial.answer))
    for opinion in trial.opinions:
        tree.add(labelled(f"Judge {opinion.judge}", f"{_opinion(opinion)}. {opinion.feedback}"))
    if trial.feedback:
        tree.add(labelled("Feedback", trial.feedback))
    return tree


def _parts(trial: Trial, lessons: Mapping[str, str]) -> list[tuple[str, str | None]]:
    return [
        ("No recall", trial.recall_error),
        *(("Recalled", lessons.get(lesson, lesson)) for lesson in trial.lessons),
        *(("Example", lessons.get(example, example)) for example in trial.examples),
        *(("Withheld", lessons.get(lesson, lesson)) for lesson in trial.withheld),
        *(part for action in trial.actions for part in _action(action)),
        ("Halted", _HALTS.get(trial.halted)),
        ("Prompt", "It was shortened to fit the model." if trial.shortened else None),
        (_kind_of_answer(trial), trial.answer),
        ("Recheck", "It overturned the first verdict." if trial.overturned else None),
        *((f"Judge {opinion.judge}", _opinion(opinion)) for opinion in trial.opinions),
        ("At the gate", _review(trial.review) if trial.review else None),
        ("Feedback", trial.feedback or None),
        ("Reflection", trial.reflection or None),
        *(("Shared", lessons.get(lesson, lesson)) for lesson in trial.learned),
    ]


def _kind_of_answer(trial: Trial) -> str:
    return "Refusal" if trial.refused else "Answer, cut off" if trial.cut_off else "Answer"


def _action(action: Action) -> list[tuple[str, str | None]]:
    return [
        ("Thought", action.thought or None),
        (f"Action, {action.tool}", action.input),
        ("Observation", action.observation),
    ]


def _opinion(opinion: Opinion) -> str:
    if opinion.score is None:
        return "abstained"
    return f"{'passed' if opinion.passed else 'failed'}, {10 * opinion.score:.3g} out of 10"


def _review(review: Review) -> str:
    how = f"{review.decision}{' when the time ran out' if review.timed_out else ''}"
    return f"{how}. {review.comment}" if review.comment else how


def _verdict(trial: Trial) -> str:
    if trial.passed is None:
        return "not checked yet"
    if trial.passed:
        return f"passed, but {_WEAK[trial.weak_reason]}" if trial.weak else "passed"
    return f"failed, scoring {trial.score:.2f}" if trial.score else "failed"


def _heading(name: str, outcome: str) -> Text:
    style = STYLES.get(outcome.partition(",")[0], "yellow")
    return Text.assemble(plain(f"{name}: ", "bold"), (outcome, style))


def labelled(label: str, text: str) -> Text:
    gap = "\n" if "\n" in text.strip() else " "
    return Text.assemble(plain(f"{label}:{gap}", "cyan"), plain(text.strip("\n")))
