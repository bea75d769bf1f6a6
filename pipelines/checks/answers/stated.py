"""Finds the place where a reply states its final answer."""

import re
from collections.abc import Callable

from reflexq.pipelines.checks.answers.denial import is_denied
from reflexq.pipelines.checks.answers.explanation import (
    first_sentence,
    has_second_thoughts,
    without_explanation,
)
from reflexq.pipelines.checks.answers.fences import fences
from reflexq.pipelines.checks.answers.marked import last_marked_answer

_BOLD = re.compile(
    r"\*\*(?P<inside>(?=\S)[^*\n]*[^*\s:：])\*\*(?![:：])"
    r"(?P<scale>(?>(?: ?(?:hundred|thousand|[mb]illion|trillion|[百千万亿]))*))"
)
_HEADING = re.compile(
    r"#|\W*+(?:step|solution|explanation|reasoning|analysis|answer|result)s?\b"
    r"|\*\*\d++[.)] |\W*+(?:解答|解析|分析|步骤)",
    re.IGNORECASE,
)
_AFTERWORD = re.compile(
    r"^\W{0,9}(?:explanation|reason(?:ing)?|because|note|check|verif\w+|解释|解析|因为|验证)\b",
    re.IGNORECASE | re.MULTILINE,
)
_CONCLUSION = re.compile(
    r"(?:^|[.,] )(?:so|therefore|thus|hence|then|finally)\b|所以|因此"
    r"|(?:=|\b(?:giv(?:es|ing)|leav(?:es|ing)|makes|get|total is)) ?\$?\d",
    re.IGNORECASE | re.MULTILINE,
)
_PLEASANTRY = re.compile(
    r"(?i:sure|ok|okay|certainly|of course|alright|hmm|let's|great)\b|好的|当然"
)
_LETTER = re.compile(r"[*(]*[A-Z]\W*")
_NEXT_ITEM = re.compile(r"(?:^| )[*(]*(?:[A-Z]|\d\d?)[.)] ", re.MULTILINE)
_FIELD = re.compile(
    r"""
    ^[\#*_ ]{0,9}
    (?:conclusion|result|verdict|label|category|class(?:ification)?|sentiment|prediction|(?-i:A))
    [*_]{0,2} (?: :(?:[*_]{2}(?!\S))? | \ *+$ ) \s*+
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_OPENING_WORDS = 6


def stated_answer(reply: str) -> str | None:
    """The text that the reply gives as its answer, if it sets any apart.

    Only one place counts, so a reply gains nothing by offering several answers.
    """
    if mark := last_marked_answer(reply):
        is_sentence = mark.encloses or re.search(r" is (?:the )?\*\*[^*]++\*\*\.?\Z", mark.text)
        return (highlighted_answer(mark.text) if is_sentence else None) or mark.text
    return _first_found(reply, _opening_line, _closing_field, highlighted_answer)


def highlighted_answer(reply: str) -> str | None:
    return _first_found(reply, _only_fence, _only_bold)


def opening_sentence(reply: str) -> str | None:
    """The reply's first few words, if all that follows only explains them."""
    line, _, below = reply.partition("\n")
    line = line.rstrip()
    opening = first_sentence(line)
    rest = reply[len(opening) :]
    is_item = _NEXT_ITEM.match(line) and (line.lstrip("*(")[0] == "1" or _NEXT_ITEM.search(rest))
    if is_item or has_second_thoughts(rest):
        return None
    if opening == line:
        if below and not _explains(line, below):
            return None
    elif not (_LETTER.fullmatch(opening) or _is_long(first_sentence(rest.strip()))):
        return None
    return opening if len(without_explanation(opening).split()) <= _OPENING_WORDS else None


def _first_found(reply: str, *finders: Callable[[str], str | None]) -> str | None:
    for find in finders:
        if (found := find(reply)) and found.strip():
            return found.strip()
    return None


def _opening_line(reply: str) -> str | None:
    """A first line that is neither a sentence nor a heading, above an explanation."""
    line, _, below = reply.partition("\n")
    line = line.strip()
    words = len(without_explanation(line).split())
    ending = line.rstrip("*")[-1:]
    if ending in "!?:,。！？：，" or words > (2 if ending == "." else _OPENING_WORDS):
        return None
    is_marked_up = "**" in line.strip("*") or line.startswith(("```", "~~~"))
    is_bare = not (is_marked_up or _HEADING.match(line) or _PLEASANTRY.match(line))
    stands = (
        _explains(line, below) and not has_second_thoughts(below) and not _NEXT_ITEM.match(line)
    )
    return line if is_bare and stands else None


def _closing_field(reply: str) -> str | None:
    """The few words that end the reply, under its only label such as "Conclusion" or "Label"."""
    _, *values = _FIELD.split(reply, maxsplit=2)
    if len(values) != 1 or "\n" in values[0] or len(values[0].split()) > _OPENING_WORDS:
        return None
    return _only_bold(values[0]) or values[0]


def _explains(opening: str, below: str) -> bool:
    """False for the next item of a list and the next line of a sum."""
    line = below.lstrip().partition("\n")[0].rstrip()
    is_set_apart = (
        not below.partition("\n")[0].strip()
        or line.endswith(tuple(".!:…。！："))
        or (opening.isdigit() and any(map(str.isalpha, line)))
    )
    return bool(_AFTERWORD.match(line)) or (_is_long(line) and is_set_apart)


def _is_long(text: str) -> bool:
    return len(re.findall(r"[\u4e00-\u9fff]{2}|\S+", text)) >= 3


def _only_fence(reply: str) -> str | None:
    """The one fenced block, if the reply ends with it, or opens with it and it is one word."""
    blocks = fences(reply)
    if len(blocks) != 1:
        return None
    text = blocks[0].text.strip()
    is_opening = reply.startswith("```") and re.fullmatch(r"[\w.,-]++", text)
    ends_reply = reply.rstrip("`~ \n").endswith(text)
    return text if ends_reply or (is_opening and not has_second_thoughts(reply)) else None


def _only_bold(reply: str) -> str | None:
    """The bold result in the last line, or else the one above it that nothing builds on."""
    last_line = reply.rfind("\n") + 1
    phrases = [bold for bold in _BOLD.finditer(reply) if not is_denied(bold)]
    found = [bold for bold in phrases if bold.start() >= last_line] or [
        bold for bold in phrases if not _HEADING.match(bold[0])
    ]
    if found and reply.endswith((" is ", "= "), 0, found[-1].start()):
        found = found[-1:]
    if len(found) != 1 or (found[0].start() < last_line and not _is_last_word(found[0])):
        return None
    return found[0]["inside"] + found[0]["scale"]


def _is_last_word(bold: re.Match[str]) -> bool:
    rest = bold.string[bold.end() :]
    is_subject = re.match(r" [a-z]", rest) and not re.search(r"\d", bold[0])
    working = _AFTERWORD.split(rest, maxsplit=1)[0]
    return not (is_subject or _CONCLUSION.search(working) or has_second_thoughts(rest))
