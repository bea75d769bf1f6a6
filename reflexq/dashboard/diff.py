"""What changed between two answers."""

import re
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from typing import Literal, NamedTuple

from reflexq.pipelines.text import HAN

_WORD = re.compile(rf"[{HAN}]|[^\W{HAN}]+|\s+|.")
# difflib's worst case is cubic in the number of pieces.
_MOST_PIECES = 600


class Change(NamedTuple):
    kind: Literal["same", "removed", "added"]
    text: str


def changes(old: str, new: str) -> list[Change]:
    """By word or Chinese character; for long answers by line, and for longer ones in one piece."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    head, before, after, tail = _trimmed(before, after)
    if max(len(before), len(after)) > _MOST_PIECES:
        before, after = ("".join(side).splitlines(keepends=True) for side in (before, after))
    if max(len(before), len(after)) > _MOST_PIECES:
        before, after = ["".join(before)], ["".join(after)]
    found = [Change("same", head)]
    for how, a, b, c, d in SequenceMatcher(None, before, after).get_opcodes():
        removed, added = "".join(before[a:b]), "".join(after[c:d])
        found += (
            [Change("same", added)]
            if how == "equal"
            else [Change("removed", removed), Change("added", added)]
        )
    return [change for change in (*found, Change("same", tail)) if change.text]


def _trimmed(before: list[str], after: list[str]) -> tuple[str, list[str], list[str], str]:
    """Their common start, what is left of each, and their common end."""
    start = _common_start(before, after)
    head, before, after = before[:start], before[start:], after[start:]
    end = _common_start(before[::-1], after[::-1])
    tail = before[len(before) - end :]
    return "".join(head), before[: len(before) - end], after[: len(after) - end], "".join(tail)


def _common_start(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))
