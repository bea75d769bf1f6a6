"""Runs the demo, and tells each step as it happens."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from reflexq.batch import Batch
from reflexq.batches.submission import submission
from reflexq.cli.connect import open_backend
from reflexq.cli.progress import follow
from reflexq.cli.summary import exit_code, print_status
from reflexq.cli.terminal import Exit, err, out, plain, say
from reflexq.demo.script import scripted_model
from reflexq.demo.tasks import DEMO_OPTIONS, demo_tasks
from reflexq.local_model import DEFAULT_MODEL
from reflexq.memory.store.lessons import LessonStore
from reflexq.pipelines.records import Result, Trial
from reflexq.pipelines.task import Task
from reflexq.pipelines.text import shorten
from reflexq.testing import ScriptedEndpoint

_SCRIPTED = "Scripted: no model runs. This shows the loop, and says nothing of a model's skill."

_Event = tuple[str, str, str]
"""A label, its style and its text."""


def run_demo(scripted: bool) -> Exit:
    tasks = demo_tasks()
    # A namespace of its own, so that every demo starts out knowing nothing.
    name = f"demo-{secrets.token_hex(3)}"
    with ExitStack() as stack:
        options: dict[str, Any] = {**DEMO_OPTIONS, "model": "local", "namespace": name}
        if scripted:
            url = stack.enter_context(ScriptedEndpoint(scripted_model)).url
            options |= {"model": "scripted", "reflector_model": "scripted-reflector"}
            options["base_url"] = url
        say(_SCRIPTED if scripted else f"The model is {DEFAULT_MODEL}, on this machine.", "bold")
        say(f"{len(tasks)} tasks call made-up APIs whose rules show only in their errors.")
        backend = stack.enter_context(open_backend())
        with submission(backend, tasks, options, name) as checked:
            batch = Batch(backend, checked.start())
        narrator = Narrator(batch, tasks, LessonStore(backend.redis, name))
        status = follow(backend, batch, narrator.catch_up)
        if status.pending:
            batch.cancel()
            status = batch.status().replacing(reason=status.reason)
        out.print(Padding(_scoreboard(batch.results()), (1, 0)))
        print_status(status, as_json=False)
        say(f"For one task's story: reflexq show {name} {tasks[0].id or 1}")
        if scripted:
            say(_SCRIPTED, "bold")
    return exit_code(status)


class Narrator:
    def __init__(self, batch: Batch, tasks: Sequence[Task], lessons: LessonStore) -> None:
        self._batch = batch
        self._tasks = tasks
        self._lessons = lessons
        self._told: set[tuple[str, int]] = set()

    def catch_up(self) -> None:
        """Tell each trial that has ended since the last call."""
        for task, result in zip(self._tasks, self._batch.results(), strict=True):
            for number, trial in enumerate(result.trials, 1):
                has_ended = trial.passed or trial.reflection is not None
                if has_ended and (result.id, number) not in self._told:
                    self._told.add((result.id, number))
                    self._tell(f"{result.id}, trial {number}", self._events(task, number, trial))

    def _events(self, task: Task, number: int, trial: Trial) -> Iterator[_Event]:
        if number == 1:
            yield "task", "dim", task.prompt
        for lesson in self._lessons.get([*trial.lessons, *trial.examples]).values():
            yield "recalls", "cyan", lesson.summary
        yield "answers", "dim", trial.answer
        if not trial.passed:
            yield "fails", "red", trial.feedback or ""
        else:
            yield "passes", "green", "first time" if number == 1 else "after reflecting"
        for lesson in self._lessons.get(trial.learned).values():
            yield "learns", "yellow", lesson.text

    def _tell(self, title: str, events: Iterator[_Event]) -> None:
        table = Table.grid(padding=(0, 1))
        table.add_column(width=9, justify="right")
        table.add_column(overflow="fold")
        for label, style, text in events:
            table.add_row(Text(label, style), plain(shorten(" ".join(text.split()), 300)))
        # The progress bar's console keeps the bar below what it prints.
        (err if err.is_terminal else out).print(plain(f"\n{title}", "bold"), table)


def _scoreboard(results: Sequence[Result]) -> Table:
    """For each kind of task, the trial at which each of its tasks passed, in order."""
    table = Table("Kind", "Trial that passed, task by task", box=None, header_style="dim")
    marks: dict[str, list[Text]] = {}
    for result in results:
        trials = len(result.trials)
        mark = Text(str(trials), "green" if trials == 1 else "yellow")
        kind = str(result.metadata["kind"])
        marks.setdefault(kind, []).append(mark if result.passed else Text("-", "red"))
    for kind, row in marks.items():
        table.add_row(plain(kind), Text("  ").join(row))
    return table
