"""Divides tasks into those that are learnt on and those that are scored."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

from reflexq.pipelines.errors import InputError
from reflexq.pipelines.options import Options
from reflexq.pipelines.task import Task
from reflexq.reading.options import Reading
from reflexq.reading.tasks import Tasks
from reflexq.spool import Spool


class Split(NamedTuple):
    learning: list[Task]
    held_out: list[Task]

    @property
    def overlap(self) -> int:
        """How many held-out tasks were also learnt on."""
        seen = set(map(_question, self.learning))
        return sum(_question(task) in seen for task in self.held_out)


def read_tasks(
    tasks: Tasks, options: Options, reading: Reading, limit: int | None = None
) -> list[Task]:
    """The tasks, checked, with their ids and checks, and in an order that only the seed decides.

    Files come sorted by kind, which would decide what the flat list holds and who is resampled.
    """
    with closing(Spool(tasks, options, limit, reading)) as spool:
        valid = [options.completed(Task.model_validate_json(stored)) for _, stored in spool]
    return sorted(valid, key=lambda task: digest(options.seed or 0, _question(task)))


def divide(shuffled: Sequence[Task], learn_share: float) -> Split:
    """Tasks that ask the same question stay on one side, or scoring would reward rote."""
    questions = list(dict.fromkeys(map(_question, shuffled)))
    if len(questions) < 2:
        raise InputError("It takes at least two different tasks: one to learn on, one to score.")
    count = min(max(1, round(learn_share * len(questions))), len(questions) - 1)
    learnt = set(questions[:count])
    return Split(
        [task for task in shuffled if _question(task) in learnt],
        [task for task in shuffled if _question(task) not in learnt],
    )


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def fingerprint(tasks: Iterable[Task], *settings: object) -> str:
    """A short name for these tasks under these settings."""
    return digest([task.model_dump(exclude_defaults=True) for task in tasks], *settings)[:10]


def _question(task: Task) -> tuple[str, ...]:
    return tuple(" ".join(text.casefold().split()) for text in (task.system or "", task.prompt))
