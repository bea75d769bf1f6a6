"""Finds the Markdown code in a reply."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_OPENING = re.compile(
    r"(?P<before>[^`]*?)(?P<marks>`{3,}+|~{3,}+)[ \t]*+(?P<language>[\w+#-]*+)(?P<rest>.*)"
)
_SPAN = re.compile(r"(?<!`)(`{1,3})(?!`)([^`]+)\1(?!`)")
_CORRECTION = re.compile(
    r"\b(?:correct(?:ed)?|fixed|revised|updated|final)\b(?!.*\b(?:output|result))"
    r"|修正|修改后|更正|正确的|最终(?!结果|输出)",
    re.IGNORECASE,
)
_SPAN_LANGUAGE = re.compile(r"\A(?:python3?|py|sql|sqlite|json)\s+", re.IGNORECASE)


class Fence(NamedTuple):
    language: str
    text: str
    is_correction: bool
    """The sentence before it presents it as the corrected or final version."""


def fences(reply: str) -> list[Fence]:
    """Every fenced block that holds something, in order. The last may be unclosed."""
    lines = iter(reply.replace("\r\n", "\n").split("\n"))
    found, lead = [], ""
    for line in lines:
        if (opening := _OPENING.fullmatch(line)) and _opens(opening):
            is_correction = bool(_CORRECTION.search(f"{lead} {opening['before']}"[-200:]))
            text = "\n".join(_body(opening, lines))
            found.append(Fence(opening["language"].lower(), text, is_correction))
            lead = ""
        elif line.strip():
            lead = line
    return [fence for fence in found if fence.text.strip()]


def fenced(reply: str, languages: Collection[str]) -> list[Fence]:
    """The blocks that are marked as one of `languages` or not marked at all, in order."""
    return [fence for fence in fences(reply) if not fence.language or fence.language in languages]


def likeliest_first(blocks: list[Fence]) -> list[str]:
    """Models give the answer first and examples after, unless they go on to correct it."""
    corrections = [block for block in reversed(blocks) if block.is_correction]
    others = [block for block in blocks if not block.is_correction]
    others.sort(key=lambda block: not block.language)
    return [block.text for block in corrections + others]


def spans(reply: str) -> list[str]:
    """Whatever stands between backticks, as code does within a sentence."""
    return [_SPAN_LANGUAGE.sub("", span[2].strip()) for span in _SPAN.finditer(reply)]


def _opens(opening: re.Match[str]) -> bool:
    if "`" in opening["rest"]:
        return False
    follows_prose = bool(opening["before"].strip())
    return not follows_prose or (opening["marks"][0] == "`" and not opening["rest"].strip())


def _body(opening: re.Match[str], lines: Iterator[str]) -> Iterator[str]:
    """The lines up to the closing fence, without the indent that a list item gives them."""
    marks = opening["marks"]
    indent = opening["before"] if opening["before"].isspace() else ""
    for line in lines:
        text = line.removeprefix(indent)
        # A fence that is indented further belongs to the code, as in a docstring.
        if text.lstrip().startswith(marks) and not text.startswith(("    ", "\t")):
            return
        if text.rstrip().endswith(marks) and text.strip() != marks:
            yield text.rstrip().removesuffix(marks)
            return
        yield text
