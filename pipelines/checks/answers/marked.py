"""Finds an answer that a reply marks explicitly: by a label, tags, a LaTeX box or JSON."""

import re
from functools import lru_cache
from typing import NamedTuple

from reflexq.pipelines.checks.answers.denial import is_denied
from reflexq.pipelines.checks.answers.explanation import first_sentence, has_second_thoughts
from reflexq.pipelines.checks.answers.fences import fences
from reflexq.pipelines.checks.answers.json_field import answer_field
from reflexq.pipelines.checks.answers.tags import tagged_span

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_FACTOR = re.compile(r"\A ?(?:\\sqrt ?\{?\w++\}?|\\pi\b)")
_BETWEEN_BOXES = re.compile(
    r"(?>(?:[\s$]|\\[()\[\] ,;]|\\q?quad|\\text\{|\})*)(?:,? ?(?:and|or|[和或])|[,;，])"
    r"(?>(?:[\s$]|\\[()\[\] ,;]|\\q?quad|\}|\\text\{|and|or)*)(?:\w{1,3} ?= ?)?"
)
# "####" also starts a Markdown heading, and "A:" an option, so they count only on the last line.
_LAST_LINE = re.compile(
    r"(?:(?<!#)####[ \t]*+(?=[^#\n])|(?<=\n)A: (?=-?[\d.,]++\Z))(?P<answer>[^\n]++)\Z"
)
_LABEL = re.compile(
    r"""
    (?: (?<![^\W_])answer(?:\*\*|__|")?[ \t]?[:：]
      | (?<!this\ )(?<!that\ )\banswer(?:\ to\ (?:the|this|your)\ (?:question|problem))?
        \ (?:is|would\ be|should\ be)\b
        (?!\ \w+ed\ (?:by|from|on)\b)[:：]?
      | \b(?:correct|right|best|final|my)\ (?:option|choice)(?:\ is\b:?|(?:\*\*)?:)
      | \b(?:final\ result|(?:correct|right)\ one)(?:\ is\b:?|(?:\*\*)?:)
      | ^[\#*_ ]{0,9}(?:(?:the\ )?(?:final|correct)\ )?answer[*_ \r]*+$
      | ^[\#* ]{0,9}(?:最终)?答案[* \r]*+$
      | \bfinal\ answer(?:\*\*)?\ [-–—=](?=\ )
      | 答案(?:\*\*)?(?:应该?|就)?(?:[是为為][:：]?|[:：]) | 答[:：] | 故选
    ) (?:(?:\*\*|__)(?!\S))? (?P<gap>\s*+)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_REMARK = re.compile(
    r"""
    (?: (?:indeed\ )?(?:correct|right|verified|confirmed|reasonable|valid|unique)(?:[.!]|,?\ as\b|$)
      | consistent\ with | (?:rounded|expressed|given|measured)\ (?:to|in|as|above)\b
      | in\ (?!fact)[a-z]++\.?$ | an?\ (?:\w++\ )?(?:number|integer)\b(?!.*\d)
    )
    """,
    re.VERBOSE,
)
_DISPLAY = re.compile(r"(?:\$\$|\\\[)(?P<inside>.+?)(?:\$\$|\\\])", re.DOTALL)
_BULLET = re.compile(r"\A[->•*] ")
_ITEM = re.compile(r"(?:[-•*] |\(?[A-Z][.)] )?[\w.-]++(?: \w++)?\s*")
_FIRST_STEP = re.compile(r"\W*+(?:step\ 1\b|1[.)]\**\ )", re.IGNORECASE)
_RETRACTION = re.compile(
    r"""
      (?:^|[.!?]\ )[\ *]*+(?:(?:but|no|oh|hmm|sorry),?\ )?
      (?: wait[,.!:—](?![^.\n]*\b(?:check|verify|confirm)) | oops\b | correction: | I\ meant\b
        | on\ second\ thought | I\ made\ (?:a\ mistake|an\ error) | scratch\ that
        | (?:actually|sorry|no),?\ (?:it(?:\ is|'s|\ should\ be)|that(?:\ is|'s)\ (?:wrong|not))
        | (?:actually|sorry),(?=\ \S++\Z)
        | however,(?![^.\n]{0,200}\bif\b)(?=[^.\n]{0,200},\ so\ the\ total\ is\ \$?\d)
      )
    | \A[^\w]*+(?:(?:but|no|hmm),?\ )?(?:which|that|this)(?:\ answer)?(?:\ is|'s|\ was)
      \ (?:wrong|incorrect|not\ (?:right|correct))
    | (?:^|。)(?:不对|等等)[，,] | 更正[:：]
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_MOST_LABELS = 20
_LONGEST_ANSWER_WORDS = 6


class MarkedAnswer(NamedTuple):
    text: str
    start: int
    end: int
    is_whole: bool
    """The answer has visibly ended, with a closing tag, a new sentence or a new line."""
    encloses: bool = False
    """The marker is a pair of tags, a box or JSON, and not a label."""
    is_remark: bool = False
    """The text speaks of the answer without giving it, as "The answer is correct" does."""
    json: str = ""
    """The JSON object that the answer is a field of, if any."""


@lru_cache(maxsize=8)
def last_marked_answer(reply: str) -> MarkedAnswer | None:
    """A later answer takes back an earlier one, but a mark within another is part of it."""
    outer = [mark for find in (_tags, _json, _box) if (mark := find(reply))]
    marks = [
        mark
        for mark in (*outer, *_labels(reply), *_last_line(reply))
        if not any(other.start < mark.start < other.end for other in outer)
    ]
    # A label with nothing after it counts only where no answer is marked.
    answers = [mark for mark in marks if mark.text or mark.encloses] or marks
    last = max(answers, key=lambda mark: (not mark.is_remark, mark.start), default=None)
    if last and last.encloses and (inner := last_marked_answer(last.text)) and not inner.is_remark:
        return last._replace(text=inner.text, json=last.json or inner.json)
    return last


def without_retracted(reply: str) -> str:
    """What follows "Wait, ..." or the like, if that takes back the last marked answer."""
    mark = last_marked_answer(reply)
    retraction = _RETRACTION.search(rest := reply[mark.end :]) if mark else None
    return rest[retraction.end() :].strip() or retraction[0] if retraction else reply


def has_whole_answer(reply: str) -> bool:
    """Whether a reply that was cut off had marked an answer, and was not about to change it."""
    mark = last_marked_answer(reply)
    if mark is None or mark.is_remark or not mark.is_whole:
        return False
    rest = reply[mark.end :]
    return not (has_second_thoughts(rest) or _BOX.search(rest) or _LABEL.search(rest))


def _tags(reply: str) -> MarkedAnswer | None:
    start, end = tagged_span(reply, within_a_line=True) or (0, 0)
    inside = reply[start:end].strip()
    # Empty tags are no answer where they end the reply. Elsewhere they only repeat the prompt.
    if not (inside or (start and reply[end:].lower() == "</answer>")):
        return None
    return MarkedAnswer(inside, start - 1, end, is_whole=end < len(reply), encloses=True)


def _json(reply: str) -> MarkedAnswer | None:
    if not (field := answer_field(reply)):
        return None
    source = reply[field.start : field.end]
    is_whole = source.endswith("}")
    return MarkedAnswer(field.text, field.start, field.end, is_whole, encloses=True, json=source)


def _box(reply: str) -> MarkedAnswer | None:
    """The last box, or the last two if they make a list."""
    boxes = [box for found in list(_BOX.finditer(reply))[-2:] if (box := _box_at(found))]
    if not boxes:
        return None
    first, last = boxes[0], boxes[-1]
    if first.text != last.text and _BETWEEN_BOXES.fullmatch(reply, first.end, last.start):
        return first._replace(text=f"{first.text}, {last.text}", end=last.end)
    return last


def _box_at(opening: re.Match[str]) -> MarkedAnswer | None:
    rest, depth = opening.string[opening.end() :], 1
    for brace in re.finditer(r"[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            inside, end = rest[: brace.start()].strip(), opening.end() + brace.end()
            inside += "".join(_FACTOR.findall(rest[brace.end() :][:20]))
            return MarkedAnswer(inside, opening.start(), end, is_whole=True, encloses=True)
    return None


def _last_line(reply: str) -> list[MarkedAnswer]:
    found = _LAST_LINE.search(reply, reply.rfind("\n") + 1)
    return (
        [MarkedAnswer(found["answer"], found.start(), found.end(), is_whole=False)] if found else []
    )


def _labels(reply: str) -> list[MarkedAnswer]:
    labels = list(_LABEL.finditer(reply))[-_MOST_LABELS:]
    return [mark for label in labels if not is_denied(label) and (mark := _after(label))]


def _after(label: re.Match[str]) -> MarkedAnswer | None:
    rest = label.string[label.end() :]
    if not rest.strip("*_` \r\n"):
        return MarkedAnswer("", label.start(), len(label.string), is_whole=False)
    line, _, below = rest.partition("\n")
    if rest.startswith("```"):
        text = "".join(block.text for block in fences(rest)[:1]).strip()
        length = max(rest.find("```", 3), 0) or len(rest)
    elif display := _DISPLAY.match(rest):
        text, length = " ".join(display["inside"].split()), display.end()
    elif "\n" in label["gap"] and below.strip() and _is_working(label[0], line):
        return None
    elif "\n" in label["gap"] and _are_items(line, below.partition("\n")[0]):
        text, length = ", ".join(rest.split("\n")[:2]), len(line)
    else:
        text = _BULLET.sub("", line) if "\n" in label["gap"] else line
        text, length = text.strip(), len(first_sentence(line))
    if not text.strip("*_ "):
        return None
    is_remark = ":" not in label[0] and bool(_REMARK.match(text))
    end = label.end() + length
    return MarkedAnswer(text, label.start(), end, is_whole=length < len(rest), is_remark=is_remark)


def _are_items(*lines: str) -> bool:
    return all(_ITEM.fullmatch(line) and not line.rstrip().endswith(".") for line in lines)


def _is_working(label: str, line: str) -> bool:
    """Whether the label heads a whole solution, of which this is the first line."""
    is_long = len(line.split()) > _LONGEST_ANSWER_WORDS and "final" not in label.lower()
    return is_long or bool(_FIRST_STEP.match(line))
