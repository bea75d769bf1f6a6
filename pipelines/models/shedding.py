"""What is dropped from a prompt, level by level, while it is too long for the model."""

from enum import IntEnum

from reflexq.pipelines.models.messages import Message
from reflexq.pipelines.records import Trial
from reflexq.pipelines.text import shorten

_DETAIL_CHARS = 500


class Shed(IntEnum):
    """What each level drops, besides all that the lower levels drop."""

    NOTHING = 0
    RECALL = 1
    """The shared lessons and examples."""
    OLD_HISTORY = 2
    """All but the latest trial, reflection and tool result."""
    DETAIL = 3
    """The middle of the latest answer, feedback and tool result."""
    HISTORY = 4
    """All that the task's first trial did not have."""


def shed_trial_detail(trial: Trial, shed: Shed) -> Trial:
    if shed < Shed.DETAIL:
        return trial
    return trial.replacing(
        answer=shorten(trial.answer, _DETAIL_CHARS),
        feedback=shorten(trial.feedback or "", _DETAIL_CHARS),
        actions=trial.actions[-1:],
    )


def shed_turns(opening: list[Message], turns: list[list[Message]], shed: Shed) -> list[Message]:
    """An agent's messages. Turns are dropped whole, since a tool's result needs its call."""
    kept = [
        message for turn in (turns[-1:] if shed >= Shed.OLD_HISTORY else turns) for message in turn
    ]
    return [*opening, *(map(_cut, kept) if shed >= Shed.DETAIL else kept)]


def _cut(message: Message) -> Message:
    content = message["content"]
    return {**message, "content": shorten(content, _DETAIL_CHARS)} if content else message
