"""A lesson, the tasks it came from, and the evidence for it."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from reflexq.memory.effect import Effect, Experiment
from reflexq.memory.wording import canonical_form
from reflexq.pipelines.common.twins import twin_key
from reflexq.pipelines.prompts.reflection import MAX_LESSON_CHARACTERS
from reflexq.pipelines.prompts.rendering import as_quoted
from reflexq.pipelines.records import Reason, Record
from reflexq.pipelines.task import Task
from reflexq.pipelines.text import shorten

Kind = Literal["lesson", "principle", "example"]
State = Literal["candidate", "verified", "pinned", "retired"]
StoredState = State | Literal["harmful"]
"""`harmful` is retired by the evidence and not by a person, so a recheck can undo it."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def lesson_id(text: str) -> str:
    """Equivalent wordings get one id, so workers that write a lesson at once cannot make two."""
    return digest(canonical_form(text))


def example_id(task: str, system: str | None = None) -> str:
    """A task has a second example, by its system message's hash, only for a second job."""
    return digest(f"example{system or ''} {' '.join(task.split())}")


@lru_cache(maxsize=1024)
def twin_id(task: str) -> str:
    """The same for near-duplicate tasks, which `twin_key` defines."""
    return digest(twin_key(task))


def example_ids(task: Task) -> list[str]:
    return list(
        dict.fromkeys([example_id(task.prompt), example_id(task.prompt, system_hash(task))])
    )


def system_hash(task: Task) -> str | None:
    return digest(task.system) if task.system else None


def functions_hash(task: Task) -> str | None:
    names = sorted(function["name"] for function in task.functions or ())
    return digest(" ".join(names)) if names else None


class Source(Record):
    """A task that a lesson applies to. Recall finds the lesson by this task, or by its failure."""

    task: str
    system: str | None = None
    """A hash of its system message."""
    instructions: str | None = None
    """For an example, the system message itself, by which a rewording of it is recognised."""
    functions: str | None = None
    """A hash of the names of the functions that it offered."""
    gist: str | None = None
    """A long task without its preamble. This is embedded, and kept to rebuild the index."""
    failure: str | None = None
    wording: str | None = None
    """How this task worded the lesson, or its answer, if that is not the lesson's text."""
    by_person: bool | None = None
    """A person approved or wrote this answer, so only a person's can take its place."""
    by_reference: bool | None = None
    """This answer is the task's reference, so no model's can take its place."""
    batch: str | None = None
    task_id: str | None = None
    teaching: str | None = None
    """The id of the `teach` that gave it."""
    file: str | None = None
    """The name of the file that was taught."""

    @property
    def is_edit(self) -> bool:
        """Whether a person gave the answer to the memory itself, and not to a batch's task."""
        return bool(self.by_person and not self.batch)

    @property
    def origin(self) -> str:
        """A task has one source for each origin. `origin_of` in the store's prelude agrees."""
        return self.batch or self.teaching or ("by hand" if self.by_person else "")

    @property
    def is_authority(self) -> bool:
        """Whether the example's answer came from here, and not from a model."""
        return bool(self.by_person or self.by_reference) and self.wording is None


def most_trusted(sources: Sequence[Source]) -> Source:
    """The source that an example's answer rests on. Among equals, the latest."""
    return max(
        reversed(sources),
        key=lambda one: (one.wording is None, bool(one.by_person), bool(one.by_reference)),
    )


class Evidence(Experiment):
    fixes: int = 0
    """Failures that became passes once the lesson was shown."""


class Lesson(Record):
    """A rule drawn from failures, a principle that sums up such rules, or a worked example."""

    id: str
    kind: Kind = "lesson"
    text: str
    """For an example, its answer."""
    question: str | None = None
    """For an example, the task that it answers, without any preamble."""
    state: State = "candidate"
    evidence: Evidence = Evidence()
    parents: tuple[str, ...] = ()
    """For a principle, the ids of the lessons that it sums up."""
    why: Reason | None = None
    """How it was found, if it was searched for or recalled."""

    @property
    def effect(self) -> Effect | None:
        return self.evidence.effect

    @property
    def summary(self) -> str:
        return f"{self.question} → {self.text}" if self.kind == "example" else self.text

    @property
    def shown_text(self) -> str:
        """An imported lesson can be of any length, but only so much of it enters a prompt."""
        return self.text if self.kind == "example" else shorten(self.text, MAX_LESSON_CHARACTERS)

    @property
    def quotable(self) -> set[str]:
        """The texts of it that a prompt may hold."""
        return {self.shown_text, self.question or as_quoted(self.shown_text)}


class Neighbour(NamedTuple):
    """The example of a similar task."""

    example: Lesson
    similarity: float
    closeness: float
    """The similarity, raised by the spelling that the two tasks share."""
    source: Source


def state_of(stored: StoredState, evidence: Evidence) -> State:
    """What a person decided stands. Otherwise the evidence decides."""
    if stored == "pinned":
        return stored
    if stored in ("retired", "harmful") or evidence.harms:
        return "retired"
    return "verified" if evidence.fixes or evidence.helps else stored
