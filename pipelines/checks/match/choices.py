"""Reads which option of a multiple-choice question a reply takes."""

import re

from reflexq.pipelines.checks.answers.explanation import has_second_thoughts
from reflexq.pipelines.checks.answers.marked import last_marked_answer
from reflexq.pipelines.checks.match.normal_form import plain, unwrapped

_REFERENCE = re.compile(r"(?P<letter>[A-Z])|\(?(?P<bracketed>[A-Z])\)(?: [^()]++)?")
_CHOICE = re.compile(
    r"""
      (?i:(?:I(?:'d|\ would|\ will)?\ (?:choose|pick|select)[ ]
            |(?:so,?\ |I\ think\ )?it(?:\ is|'s)\ )?
          (?:option\ |choice\ |选项?)?)
      (?: [(\[](?P<bracketed>[A-Za-z])[)\]]
        | (?P<bare>[A-Z])(?=[):]|\.(?![A-Za-z]\.)|\ [-—(]|,\ (?![A-Z]\b)|\Z
                          |\ is\ (?:the\ )?(?:correct|right|best)\b)
        | (?P<small>[a-z])\)
      )
    """,
    re.VERBOSE,
)
_TEXT_FIRST = re.compile(r"[\w'-]++(?: [\w'-]++){0,3}? \((?:option )?(?P<letter>[A-Z])\)\.?")
_LETTER_FIRST = re.compile(r"(?P<letter>[A-Z]) (?P<text>[\w'-]{2,}+(?: [\w'-]{2,}+){0,2})\.?")
_LEADING_LETTER = re.compile(r"(?:\(?[a-j]\)|[a-d][.:]) ")
_NEGATIVE = re.compile(r"\b(?:not|never|but|or|and|except)\b|n't", re.IGNORECASE)
_EXPLANATION = re.compile(r"\n\W{0,4}(?:explanation|reason(?:ing)?|why)\b", re.IGNORECASE)
_ITEM = re.compile(r"^[-\ ]*+\(?[A-Za-z][).:] ", re.MULTILINE)
_ANOTHER = re.compile(r"(?:(?<![\w(])\(?[A-Z]\)|(?:\b(?:or|and)|[,/&]) ?[A-Z](?:[.:,]|\Z))")
_RULED_OUT = re.compile(
    r"(?:\bis|\bare|[-—:(]) ?(?:wrong|incorrect|(?:not|n't) (?:the )?(?:right|correct|answer))\b"
)


def letter_of(reference: str) -> str | None:
    """The letter, if the reference is an option such as "B", "(B)" or "(B) iron"."""
    found = _REFERENCE.fullmatch(reference)
    return found["letter"] or found["bracketed"] if found else None


def without_letter(option: str) -> str | None:
    """The text of an option such as "(B) iron"."""
    found = _LEADING_LETTER.match(option := unwrapped(option))
    return option[found.end() :] if found else None


def chosen_letter(reply: str, prompt: str) -> str | None:
    """The letter of the one option that the reply marks as its answer, or opens or ends with."""
    if mark := last_marked_answer(reply):
        line = _bare(mark.text).partition("\n")[0]
        return _letter_beside_text(line, prompt) or _letter(line)
    text = _EXPLANATION.split(_bare(reply), maxsplit=1)[0].strip()
    lines = text.split("\n")
    if len(_ITEM.findall(text)) > 1 or has_second_thoughts(reply):
        return None
    letters = {_letter(lines[0]), _letter(lines[-1])} - {None}
    return letters.pop() if len(letters) == 1 else None


def _bare(text: str) -> str:
    return re.sub(r"[*`$]", "", plain(text)).strip()


def _letter_beside_text(line: str, prompt: str) -> str | None:
    """As in "iron (B)" and "B iron". "A" and "I" are words too, unless the prompt lists them so."""
    if _NEGATIVE.search(line) or _RULED_OUT.search(line):
        return None
    if found := _LETTER_FIRST.fullmatch(line):
        is_listed = re.search(rf"\b{found['letter']}[.):] (?i:{re.escape(found['text'])})", prompt)
        return found["letter"] if is_listed or found["letter"] not in "AI" else None
    return found["letter"] if (found := _TEXT_FIRST.fullmatch(line)) else None


def _letter(line: str) -> str | None:
    if not (found := _CHOICE.match(line := line.strip())):
        return None
    letter, rest = found[found.lastgroup or 0], line[found.end() :].lstrip(").: ")
    option = re.split(r"(?<![A-Z])\. |,? because\b", rest, maxsplit=1)[0]
    is_listed = _ANOTHER.search(option) and not option.lower().startswith(("both ", "neither "))
    is_void = is_listed or _RULED_OUT.search(option) or has_second_thoughts(rest)
    return None if is_void else letter.upper()
