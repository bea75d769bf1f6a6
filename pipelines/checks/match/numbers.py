"""Reads numbers as people and models write them."""

import re
from fractions import Fraction
from math import prod
from typing import NamedTuple
from unicodedata import normalize

from reflexq.pipelines.checks.answers.denial import is_denied
from reflexq.pipelines.checks.answers.explanation import first_sentence, without_explanation
from reflexq.pipelines.checks.answers.marked import MarkedAnswer, last_marked_answer
from reflexq.pipelines.checks.answers.stated import highlighted_answer, opening_sentence
from reflexq.pipelines.checks.match.normal_form import plain, unwrapped
from reflexq.pipelines.checks.match.number_context import is_partial
from reflexq.pipelines.checks.match.number_words import spelled_number

_SCALES = {
    **dict.fromkeys(("hundred", "百"), 10**2),
    **dict.fromkeys(("thousand", "k", "千"), 10**3),
    **dict.fromkeys(("万", "萬"), 10**4),
    **dict.fromkeys(("million", "m"), 10**6),
    **dict.fromkeys(("亿", "億"), 10**8),
    **dict.fromkeys(("billion", "bn", "b"), 10**9),
    "trillion": 10**12,
    "dozen": 12,
}
_SCALE = re.compile("|".join(sorted(_SCALES, key=len, reverse=True)))
_NUMBER = re.compile(
    r"""
    (?<![0-9A-Za-z_^√]) (?<!\^[{(-]) (?<!\^[{(]-) (?<!sqrt[{(])
    (?P<sign>(?<!\))-)? (?P<currency>[$€£¥]\ ?)? (?P<late_sign>(?<=[$€£¥])-)?
    (?P<digits>
        (?: (?:\d{1,3}(?>(?:,\d{3})+)(?!\d) | [1-9]\d{0,2}(?>(?:\ \d{3}(?![\d/]))+) | \d++)
            (?:\.\d++)?
          | (?<!\.)\.\d++
        )
        (?:[eE][-+]?\d++)?
    )
    (?:/(?P<divisor>\d++))?
    (?:\ ?(?:[×x*·]|\\times|\\cdot)\ ?10\^\{?(?P<power>-?\d{1,3})\}?)?
    (?P<scale>
        (?: \*{0,2}[\ -]?(?:\((?:in\ )?)?(?i:hundred|thousand|[mb]illion|trillion|dozen)s?\b
          | \*{0,2}\ ?(?:[万萬亿億]|百(?!分)|千(?![克米瓦卡焦帕]))  # 千克 is a unit
        ){1,3}
      | (?:[kKMB]|bn)\b
    )?
    (?P<unread>
        \^\{?-?\d++ | π | (?<=[万萬亿億千百])\d[\d万萬亿億千百]*+
      | \ (?:and\ a\ half|(?:ten|hundred|thousand)ths|lakhs?|crores?)\b
    )?
    (?P<percent>\ ?%)?
    """,
    re.VERBOSE,
)
# The commonest formula, read here so that it needs no algebra.
_LATEX_FRACTION = re.compile(r"(?<!\d)(?<!\d )\\[dt]?frac\{(-?\d+)\}\{(\d+)\}(?!\^)")
_WORDED_SIGN = re.compile(r"(?:\b[Nn]egative|(?:\A|(?<=is )|(?<== ))minus|(?<== )-) (?=\d)")
# All that a box may hold after its number. Any other single letter is a variable.
_BOXED_UNIT = re.compile(
    r"(?>(?:[ ~°$*/.]|\^\{?(?:\\circ|[23])\}?|\\?[^\W\d_]{2,}+|[mgshLCFKJNVW]|[^\x00-\x7f])*)"
    r"(?: ?(?:=|\\approx).*)?"
)
_FORMULA = re.compile(r"[√π]|\\(?:[dt]?frac|sqrt|pi)")
_FACTORIAL = re.compile(r"\A\d++!\Z|\d!(?:\}|\$|\\\))")
_NO_ANSWER = re.compile(
    r"""
      \A\W*+(?:none|unknown|n/a|null|undefined|undetermined|impossible)\b
    | \b(?:cannot|can[’']t|can\ not|unable\ to|impossible\ to|not\ possible\ to|no\ way\ to)
      \ (?:be\ )?(?:determin|calculat|comput|answer|solv|tell|say|know|work\ out)
    | \b(?:not\ (?:have\ )?enough|insufficient)\ (?:information|data) | \bno\ (?:solution|answer)
    | \bI\ (?:don[’']t|do\ not)\ know | 无法(?:确定|计算|回答) | 无解
    | \nA:\ (?:none|unknown|n/a)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]++")
_ALTERNATIVE = re.compile(r"(?P<unit> [a-z]++)??,? ?\(?(?:or|或者?)(?: maybe| perhaps)? ?")
_OPERATOR = re.compile(r" ?[+×÷*] ?| [-x/] | \\times ")
_UNIT = re.compile(r"[*`$]*+(?: ?[^\W\d]++){0,2}[*`.。!]*+| = [^=a-z]++")
_VERIFICATION = re.compile(r"\n\W{0,9}(?:check|verify|verification|验证|验算)\W{0,2}:", re.I)
_AFTERTHOUGHT = re.compile(
    r"""
    (?: (?:\bis|\bare|=)\ \S*\d\S*(?:\ [a-z]+)?
        (?P<reason>\ because\ [^,.\n]*+ | \ \((?!or\ |in\ )[^()]*+\))
      | \d\ [a-z]{3,}+ (?P<remark>\ \((?!or\ |in\ )[^()=]*+\))
    ) \.?\Z
    """,
    re.VERBOSE,
)
_CLOSING_QUESTION = re.compile(
    r"(?:\A|(?<=[.!] )|(?<=\n))(?:Could|Can|Would|Do|What|Which|How) [^.!?\n]{1,200}+\?\Z"
)
_FURTHER_STEP = re.compile(r"(?:\. (?:So|Therefore|Thus|Hence|Then)|, (?:so|making|giving))\b")
_TOO_LARGE = re.compile(r"[\d,]{300}|[eE][-+]?0*[1-9]\d{3}")


class Number(NamedTuple):
    value: Fraction
    unit: str
    """A currency sign, "%" or nothing."""
    digits: str
    """The digits as they were written."""


def lone_number(text: str) -> Number | None:
    """The number, if the text is that and nothing else."""
    found = _NUMBER.fullmatch(_normalized(unwrapped(text)).removesuffix(".").removeprefix("+"))
    # As text, "4k" and "2b" are more often names than amounts.
    return _read(found) if found and found["scale"] not in ("k", "b") else None


def final_number(reply: str) -> Number | None:
    """The number that the reply states as its answer, or else its last. None for "5 or 6"."""
    if (mark := last_marked_answer(reply)) and not mark.is_remark:
        if _is_whole_solution(mark, reply):
            return _last_number(_normalized(reply[mark.start :]))
        statement = _statement(mark.text)
        if _NO_ANSWER.search(statement) or _FACTORIAL.search(reply[mark.start : mark.end + 2]):
            return None
        if found := _result_side(statement):
            is_box = reply.startswith("\\", mark.start)
            return None if is_box and not _fills_box(found[0]) else _first_number(found)
        if not _introduces_working(mark):
            return _in_words(statement)
        reply = reply[mark.end :].strip()
    elif _FACTORIAL.match(reply):
        return None
    for find in (_opening_amount, highlighted_answer):
        if found := _result_side(_statement(find(reply) or "")):
            return _first_number(found)
    return _last_number(_normalized(reply)) or _in_words(reply)


def _in_words(text: str) -> Number | None:
    value = spelled_number(unwrapped(text).removesuffix("."))
    return None if value is None else Number(Fraction(value), "", str(value))


def _is_whole_solution(mark: MarkedAnswer, reply: str) -> bool:
    """True for "Answer: She has 9 left. So she earns $18.", where the label heads the working."""
    opening = first_sentence(mark.text)
    step = _FURTHER_STEP.search(mark.text, len(opening) - 1)
    is_label = reply[: mark.start].strip("*# ") == "" and ":" in reply[mark.start :][:10]
    is_prose = opening[:1].isalpha() and len(opening.split()) > 3
    return bool(is_label and is_prose and step and _NUMBER.search(mark.text, step.end()))


def _statement(stated: str) -> str:
    stated = re.sub(r"\A(?i:yes|no), ", "", stated)
    sentence = first_sentence(re.sub(r"\b(Mrs?|Ms|Dr)\.", r"\1", stated))
    return _normalized(without_explanation(sentence))


def _introduces_working(mark: MarkedAnswer) -> bool:
    """True for "The answer is as follows:", and false for "Answer: Tuesday"."""
    return not mark.encloses and (mark.text.endswith(":") or len(mark.text.split()) > 3)


def _fills_box(number: re.Match[str]) -> bool:
    is_signed = number.string.endswith("- ", 0, number.start())
    return not is_signed and bool(_BOXED_UNIT.fullmatch(number.string, number.end()))


def _first_number(found: list[re.Match[str]]) -> Number | None:
    return None if is_partial(found[0]) or _are_alternatives(found[:2]) else _read(found[0])


def _last_number(reply: str) -> Number | None:
    found = _undenied_numbers(text := _without_afterthoughts(reply))
    if not found or is_partial(last := found[-1]) or _are_alternatives(found[-2:]):
        return None
    sentence = max(text.rfind(end, 0, last.start()) for end in (". ", "\n")) + 1
    goes_on = _FORMULA.search(text, last.end()) or _NO_ANSWER.search(reply, sentence)
    return None if goes_on else _read(last)


def _result_side(statement: str) -> list[re.Match[str]]:
    """The numbers after the last "=", unless the result comes first, as in 51 = 17 × 3."""
    sides, found = re.split(r"(?<![!<>])=", statement), _undenied_numbers(statement)
    last = [number for number in found if number.start() >= len(statement) - len(sides[-1])]
    is_reversed = _NUMBER.fullmatch(sides[0].strip("*$ ")) and _is_unfinished(last)
    return found if is_reversed else last


def _opening_amount(reply: str) -> str | None:
    """The reply's opening, if that is a number with at most its unit."""
    opening = without_explanation(opening_sentence(reply) or "")
    text = _normalized(opening).lstrip("*`").removeprefix("\\(").removesuffix("\\)")
    found = _NUMBER.match(text)
    return opening if found and _UNIT.fullmatch(text, found.end()) else None


def _without_afterthoughts(reply: str) -> str:
    """The reply without the check, reason, working or question that follows its result."""
    reply = _CLOSING_QUESTION.sub("", reply).rstrip()
    body = _VERIFICATION.split(reply, maxsplit=1)[0].rstrip()
    if "=" not in body and "**" not in body:
        body = reply
    found = _AFTERTHOUGHT.search(body, max(len(body) - 300, 0))
    return body[: found.start(found.lastgroup or 0)] if found else body


def _undenied_numbers(text: str) -> list[re.Match[str]]:
    return [found for found in _NUMBER.finditer(text) if not is_denied(found)]


def _normalized(text: str) -> str:
    text = _SUPERSCRIPT.sub(lambda raised: "^" + normalize("NFKC", raised[0]), text)
    text = _WORDED_SIGN.sub("-", re.sub("  +", " ", plain(text)))
    return _LATEX_FRACTION.sub(r"\1/\2", text)


def _between(pair: list[re.Match[str]]) -> str:
    return pair[0].string[pair[0].end() : pair[-1].start()]


def _is_unfinished(found: list[re.Match[str]]) -> bool:
    return len(found) > 1 and bool(_OPERATOR.fullmatch(_between(found[:2])))


def _are_alternatives(pair: list[re.Match[str]]) -> bool:
    is_range = pair[0].string.endswith("between ", 0, pair[0].start()) and _between(pair) == " and "
    joint = _ALTERNATIVE.fullmatch(_between(pair))
    # With another unit, as in "2 hours or 120 minutes", it is the same amount again.
    unit = (joint["unit"] or "").rstrip("s") if joint else None
    return is_range or (unit is not None and pair[-1].string.startswith(unit, pair[-1].end()))


def _read(found: re.Match[str]) -> Number | None:
    if found["unread"] or _TOO_LARGE.search(found[0]):
        return None
    try:
        value = Fraction(re.sub("[, ]", "", found["digits"])) / int(found["divisor"] or 1)
    except (ValueError, ZeroDivisionError):
        return None
    value *= Fraction(10) ** int(found["power"] or 0)
    value *= prod(_SCALES[word] for word in _SCALE.findall((found["scale"] or "").lower()))
    unit = found["currency"] or found["percent"] or ""
    is_negative = found["sign"] or found["late_sign"]
    return Number(-value if is_negative else value, unit.strip(), found["digits"].lower())
