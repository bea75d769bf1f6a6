"""One task's story, as a tree."""

from collections.abc import Mapping

from rich.text import Text
from rich.tree import Tree

from reflexq.cli.terminal import STYLES, count, plain
from reflexq.pipelines.records import Result, Trial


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
    if result.hidden_passed is not None:
        tree.add(_heading("Hidden check", "passed" if result.hidden_passed else "failed"))
    if result.hidden_error:
        tree.add(labelled("Hidden check, no verdict", result.hidden_error))
    if result.error:
        tree.add(labelled("Error", result.error))
    return tree


def _parts(trial: Trial, lessons: Mapping[str, str]) -> list[tuple[str, str | None]]:
    return [
        ("No recall", trial.recall_error),
        *(("Recalled", lessons.get(lesson, lesson)) for lesson in trial.lessons),
        *(("Example", lessons.get(example, example)) for example in trial.examples),
        *(("Withheld", lessons.get(lesson, lesson)) for lesson in trial.withheld),
        ("Answer, cut off" if trial.cut_off else "Answer", trial.answer),
        ("Feedback", trial.feedback or None),
        ("Reflection", trial.reflection or None),
        *(("Shared", lessons.get(lesson, lesson)) for lesson in trial.learned),
    ]


def _verdict(trial: Trial) -> str:
    if trial.passed is None:
        return "not checked yet"
    if trial.passed:
        return "passed, but only by running" if trial.weak else "passed"
    return f"failed, scoring {trial.score:.2f}" if trial.score else "failed"


def _heading(name: str, outcome: str) -> Text:
    style = STYLES.get(outcome.partition(",")[0], "yellow")
    return Text.assemble(plain(f"{name}: ", "bold"), (outcome, style))


def labelled(label: str, text: str) -> Text:
    gap = "\n" if "\n" in text.strip() else " "
    return Text.assemble(plain(f"{label}:{gap}", "cyan"), plain(text.strip("\n")))
