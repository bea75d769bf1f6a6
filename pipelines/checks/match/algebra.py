"""Decides whether two formulas are equal, with math-verify in a process of its own.

Its own timeouts need the main thread, and none of them can stop 9^9^9^9 from filling the memory.
"""

import re
import sys
from itertools import accumulate
from unicodedata import normalize

from reflexq.pipelines.checks.answers.denial import is_denied
from reflexq.pipelines.checks.answers.explanation import first_sentence, without_explanation
from reflexq.pipelines.checks.answers.stated import stated_answer
from reflexq.pipelines.checks.match.normal_form import plain
from reflexq.pipelines.errors import Unavailable
from reflexq.pipelines.sandbox.limits import Limits
from reflexq.pipelines.sandbox.runner import run_limited

_HARNESS = "reflexq.pipelines.checks.match.algebra_harness:run"
_LIMITS = Limits(cpu_seconds=3)
_LONGEST = 500

_SYMBOLS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "±": r"\pm "}
    | {"≤": r"\le ", "≥": r"\ge ", "∪": r"\cup ", "°": r"^\circ "}
)
# A last word is dropped as a unit, unless it is one of these.
_CHANGES_IT = r"\w*(?:illion|thousand|hundred|dozen|ths?\b|squared|cubed|factorial|wrong|correct)"
_UNIT = rf" ++(?!{_CHANGES_IT})(?:(?:square |cubic )?[a-z]{{4,}}|[cmk]m|kg|ft)(?:\^\{{?\d\}}?)?\Z"
_SPELLINGS = [
    (re.compile(pattern), latex)
    for pattern, latex in (
        (r"\A(?>(?:[*`$ ]|\\[(\[])+)|(?>(?:[*`$ .]|\\[)\]])+)\Z|\$|\\\)(?= )", ""),
        (r"(?:√|(?<!\\)sqrt) ?(?:\(([^()]++)\)|(\d++|[a-z]\b))", r"\\sqrt{\1\2}"),
        (r"(?<![\\a-z])(pi|sin|cos|tan|log|ln|exp)\b", r"\\\1"),
        (r"(?<=\d) (\d++)/(\d++)", r"\\frac{\1}{\2}"),
        (r"\*\*", "^"),
        (_UNIT, ""),
    )
]
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]++")
# No quotes, and no words: nothing that gets through can be a program.
_FORMULA = re.compile(
    r"(?>(?:\\(?:begin|end)\{[a-z]++\}|\\[A-Za-z]++|[A-Za-z]{1,2}+(?![A-Za-z])|_(?!_)"
    r"|[-+*/^=<>!|&,.(){}\[\]\\ 0-9])+)"
)
_NOTATION = re.compile(
    r"\\[A-Za-z]{2}|\^|\A\(.*\d.*,.*[)\]]\Z|\A[(\[].*,.*\d.*\)\Z"
    r"|[a-z] ?[+=<>] ?[-\w(]|\d ?\+ ?\d*[a-z]|\d[a-z] ?- ?\w|[a-z] - \w"
)
_UNFINISHED = re.compile(r"[\d})] *+(?:[-+*,]|\\times|\\cdot|\\div|or\b)")
_CLOSING_MATHS = re.compile(r"(?:\$\$?|\\[(\[])(?>(?:(?!\\[(\[])[^$])+)\$?\$?[.\s]*+\Z")
_LISTED = re.compile(r"(?:\$|\\\))(?:,|,? or|,? and) \Z")


def as_formula(text: str) -> str | None:
    """The text in LaTeX, if it is mathematics and nothing else."""
    if len(text) > _LONGEST:
        return None
    text = _SUPERSCRIPT.sub(lambda raised: f"^{{{normalize('NFKC', raised[0])}}}", text)
    text = " ".join(plain(text).translate(_SYMBOLS).split())
    for pattern, latex in _SPELLINGS:
        text = pattern.sub(latex, text)
    depths = accumulate((mark == "{") - (mark == "}") for mark in text)
    return text if _FORMULA.fullmatch(text) and min(depths) >= 0 else None


def has_notation(formula: str) -> bool:
    """False for what may as well be a date, a code or a list in a set order: 2024-03-05, 3, 1."""
    return bool(_NOTATION.search(formula))


def is_one_value(formula: str) -> bool:
    """True for a power, a root or a fraction, and false for a sum that is still to be done."""
    return has_notation(formula) and not _UNFINISHED.search(formula.rpartition("=")[2])


def final_formula(reply: str) -> str | None:
    """The formula that the reply states as its answer, or is, or ends with."""
    if (stated := stated_answer(reply)) is not None:
        return as_formula(without_explanation(first_sentence(stated)))
    if whole := as_formula(reply):
        return whole
    last = _CLOSING_MATHS.search(reply, max(len(reply) - _LONGEST, 0))
    if not last or is_denied(last) or _LISTED.search(reply[: last.start()][-9:]):
        return None
    return as_formula(last[0])


def are_equal(formula: str, reference: str) -> bool:
    """False if that cannot be shown within the limits."""
    arguments = {"formula": formula, "reference": reference, "path": sys.path}
    outcome = run_limited(_HARNESS, arguments, _LIMITS)
    reported = outcome.latest()
    if "ready" not in reported:
        cause = outcome.stopped or "could not be imported"
        raise Unavailable(f"math-verify {cause}. Install reflexq again for the workers.")
    return reported.get("equal") is True
