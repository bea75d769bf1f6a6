"""A lesson, the tasks it came from, and the evidence for it."""

import hashlib
from typing import Literal

from reflexq.pipelines.records import Record

State = Literal["candidate", "verified", "retired"]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def lesson_id(text: str) -> str:
    """The same words are the same lesson, whichever worker writes them and however often."""
    return digest(" ".join(text.split()))


class Source(Record):
    """A task that a lesson applies to. Recall finds the lesson by this task's likeness."""

    task: str
    """The text that is embedded, kept so that the index can be rebuilt."""
    failure: str | None = None
    batch: str | None = None
    task_id: str | None = None


class Evidence(Record):
    shown: int = 0
    """Checked trials of other tasks that were shown the lesson."""
    passed: int = 0
    """How many of those passed."""
    fixes: int = 0
    """Failures that became passes once the lesson was shown."""


class Lesson(Record):
    id: str
    text: str
    state: State
    evidence: Evidence
