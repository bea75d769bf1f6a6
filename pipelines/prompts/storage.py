"""Keeps a prompt exactly as it was sent, with each text in it stored only once.

A prompt is stored as a list of digests. The first names its frame: the messages, with a number in
place of each known text. The others name those texts. The batch stores frames and lessons by
digest, since many prompts share them. Any other text is found in the task and its run.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping

from reflexq.pipelines.models.messages import Message
from reflexq.pipelines.questions.chat import said_in
from reflexq.pipelines.records import Record, Run
from reflexq.pipelines.task import Task

Piece = str | int


class PromptMessage(Record):
    """One message of a prompt."""

    role: str
    content: str


def packed(
    messages: list[Message], task: Task, run: Run, shared: Iterable[str]
) -> tuple[list[str], dict[str, str]]:
    """The prompt's digests, and the texts that the batch must keep for them."""
    own = set(_texts_of(task, run))
    contents = [said_in(message, task.functions or ()) for message in messages]
    frame: list[list[Piece]] = [[content] for content in contents]
    # The longest go first, since one text may quote another.
    known = sorted(own.union(shared) - {""}, key=lambda text: (-len(text), text))
    for number, text in enumerate(known):
        for place, content in enumerate(contents):
            if text in content:
                frame[place] = list(_without(text, number, frame[place]))
    roles = [message["role"] for message in messages]
    # Numbered anew in order of appearance, so that the texts' lengths do not change the frame.
    order = list(dict.fromkeys(p for pieces in frame for p in pieces if isinstance(p, int)))
    frame = [[order.index(p) if isinstance(p, int) else p for p in pieces] for pieces in frame]
    texts = [json.dumps([roles, frame], ensure_ascii=False), *(known[number] for number in order)]
    return list(map(_digest, texts)), {_digest(text): text for text in texts if text not in own}


def unpacked(
    digests: list[str], task: Task, run: Run, kept: Mapping[str, str | None]
) -> list[PromptMessage]:
    known = {**kept, **{_digest(text): text for text in _texts_of(task, run)}}
    frame, *texts = (known.get(digest) for digest in digests)
    return [
        PromptMessage(
            role=role, content="".join(texts[p] or "…" if isinstance(p, int) else p for p in pieces)
        )
        for role, pieces in zip(*json.loads(frame or "[[], []]"), strict=True)
    ]


def keeping_quoted(old: Run, new: Run) -> Run:
    """Keeps the texts that a stored prompt quotes, when a review or a recheck replaces them."""
    quoted = {digest for digests in new.prompts.values() for digest in digests}
    gone = set(_texts_in(old)) - set(_texts_in(new))
    lost = sorted(text for text in gone if _digest(text) in quoted)
    return new.replacing(superseded=[*new.superseded, *lost]) if lost else new


def _without(text: str, number: int, pieces: list[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        if isinstance(piece, int):
            yield piece
            continue
        first, *rest = piece.split(text)
        yield from (
            one for one in (first, *(p for after in rest for p in (number, after))) if one != ""
        )


def _texts_of(task: Task, run: Run) -> list[str]:
    chat = [said_in(message) for message in task.messages or ()]
    return [task.prompt, task.system or "", *chat, *_texts_in(run)]


def _texts_in(run: Run) -> Iterator[str]:
    yield from run.superseded
    for trial in run.trials:
        yield from (trial.answer, trial.feedback or "", trial.reflection or "")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
