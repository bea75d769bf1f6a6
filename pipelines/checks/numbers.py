"""Reads numbers as people and models write them."""

import re
from fractions import Fraction
from typing import NamedTuple

from reflexq.pipelines.checks.normal_form import plain, unwrapped
from reflexq.pipelines.checks.stated_answer import first_sentence, stated_answer

_NUMBER = re.compile(
    r"""
    (?<![0-9A-Za-z_])
    (?P<sign>(?<!\))-)? (?P<currency>[$€£¥]\ ?)? (?P<late_sign>(?<=[$€£¥])-)?
    (?P<digits>
        (?: (?:\d{1,3}(?:,\d{3})++(?!\d) | \d++) (?:\.\d++)? | (?<!\.)\.\d++ )
        (?:[eE][-+]?\d++)?
    )
    (?:/(?P<divisor>\d++))?
    (?P<percent>\ ?%)?
    """,
    re.VERBOSE,
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_ALTERNATIVE = re.compile(r",? ?(?:or|或者?) ?")
_TOO_LARGE = re.compile(r"[\d,]{300}|[eE][-+]?0*[1-9]\d{3}")


class Number(NamedTuple):
    value: Fraction
    unit: str
    """A currency sign, "%" or nothing."""


def lone_number(text: str) -> Number | None:
    """The number, if the text is that and nothing else."""
    found = _NUMBER.fullmatch(_readable(unwrapped(text)).removesuffix(".").removeprefix("+"))
    return _read(found) if found else None


def final_number(reply: str) -> Number | None:
    """The number that the reply states as its answer, or else its last. None for "5 or 6"."""
    stated = _readable(first_sentence(stated_answer(reply) or "")).rpartition("=")[2]
    found = list(_NUMBER.finditer(stated))
    if found:
        return None if _are_alternatives(found[:2]) else _read(found[0])
    found = list(_NUMBER.finditer(_readable(reply)))
    return None if not found or _are_alternatives(found[-2:]) else _read(found[-1])


def _readable(text: str) -> str:
    return _LATEX_FRACTION.sub(r"\1/\2", plain(text))


def _are_alternatives(pair: list[re.Match[str]]) -> bool:
    first, last = pair[0], pair[-1]
    return bool(_ALTERNATIVE.fullmatch(first.string[first.end() : last.start()]))


def _read(found: re.Match[str]) -> Number | None:
    if _TOO_LARGE.search(found[0]):
        return None
    try:
        value = Fraction(found["digits"].replace(",", "")) / int(found["divisor"] or 1)
    except (ValueError, ZeroDivisionError):
        return None
    unit = found["currency"] or found["percent"] or ""
    return Number(-value if found["sign"] or found["late_sign"] else value, unit.strip())
