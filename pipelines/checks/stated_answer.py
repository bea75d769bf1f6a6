"""Finds the place where a reply states its final answer."""

import re

from reflexq.pipelines.checks.fences import fences

_BOX = re.compile(r"\\boxed\s*\{")
# "####" also starts a Markdown heading, so it counts only on the last line.
_HASHES = re.compile(r"(?<!#)####[ \t]*+([^#\n][^\n]*+)\Z")
_LABEL = re.compile(
    r"(?:\banswer(?:\*\*)?[ \t]?[:：]|\banswer (?:is|would be)\b[:：]?"
    r"|答案(?:\*\*)?(?:应该?|就)?(?:[是为為][:：]?|[:：])|答[:：])"
    r"(?:\*\*(?=\s))?\s*+",
    re.IGNORECASE,
)
_BOLD = re.compile(r"(?<!not )(?<!不是)\*\*(?=\S)([^*\n]*[^*\s:：])\*\*(?![:：])")
_SENTENCE_END = re.compile(r"(?<=[.!])\s|(?<=[。！])|[,，]? (?:because|since)\b|[,，]因为")


def stated_answer(reply: str) -> str | None:
    """The text that the reply marks as its answer, if it marks any.

    Only one place counts, so a reply gains nothing by offering several answers.
    """
    for find in (_boxed, _after_hashes, _after_label, _only_fence, _only_bold):
        if (found := find(reply)) and found.strip():
            return found.strip()
    return None


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text, maxsplit=1)[0]


def _boxed(reply: str) -> str | None:
    starts = [box.end() for box in _BOX.finditer(reply)]
    if not starts:
        return None
    inside, depth = reply[starts[-1] :], 1
    for brace in re.finditer(r"[{}]", inside):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return inside[: brace.start()]
    return None


def _after_hashes(reply: str) -> str | None:
    found = _HASHES.search(reply.rpartition("\n")[2])
    return found[1] if found else None


def _after_label(reply: str) -> str | None:
    ends = [label.end() for label in _LABEL.finditer(reply)]
    if not ends:
        return None
    rest = reply[ends[-1] :]
    return _only_fence(rest) if rest.startswith("```") else rest.partition("\n")[0]


def _only_fence(reply: str) -> str | None:
    """The one fenced block, if the reply ends with it."""
    blocks = fences(reply)
    ends_reply = len(blocks) == 1 and reply.rstrip("`~ \n").endswith(blocks[0].text.rstrip())
    return blocks[0].text if ends_reply else None


def _only_bold(reply: str) -> str | None:
    found = _BOLD.findall(reply.rpartition("\n")[2])
    return found[0] if len(found) == 1 else None
