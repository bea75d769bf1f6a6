"""Decides whether a reply contains an answer, and not just a word that is spelt like it."""

import re
from functools import lru_cache

from reflexq.pipelines.checks.answers.denial import is_denied
from reflexq.pipelines.checks.answers.explanation import first_sentence
from reflexq.pipelines.checks.answers.marked import last_marked_answer
from reflexq.pipelines.checks.answers.stated import opening_sentence
from reflexq.pipelines.checks.match.normal_form import plain, tokens

_EVERYDAY = re.compile(r"a[mnst]|are|be|can|do|he|i[fnst]|may|me|no|o[nr]|so|to|us|who|will")
_LETTER = re.compile(
    r"""
    (?<![A-Za-z0-9/&°.'-])
    (?: [A-Z] | [a-z](?=\)) | (?<=[Oo]ption\ )[a-z] )
    (?![A-Za-z0-9/&+\#-] | \.[A-Za-z]\. | '[a-z])
    """,
    re.VERBOSE,
)
_LEADS_ON = re.compile(r" (?!(?:is|was|and|or|because|seems)\b)[*\"$]*\w")
_SENTENCE_START = re.compile(r"(?:\A|[.!?:\n])[ *\"]*\Z")
_OPTION = re.compile(r"[*(]*[A-Z](?:\W*\Z|[):,])")


def mentions(reply: str, reference: str) -> bool:
    wanted = _spaced(reference)
    if f" {wanted} " not in f" {_spaced(reply)} ":
        return False
    written = plain(reference).strip("().")
    if re.fullmatch(r"[A-Zai]", written):
        return _letters_chosen(plain(reply)) == {written.upper()}
    if denies(reply, reference):
        return False
    if _EVERYDAY.fullmatch(wanted):
        return _stands_out(plain(reply), wanted, in_capitals=written.isupper())
    return True


@lru_cache(maxsize=256)
def _spaced(text: str) -> str:
    """Each of a set's labels is looked for in the same text."""
    return " ".join(tokens(text))


def denies(reply: str, reference: str) -> bool:
    """Whether the reply's last mention of the answer rules it out."""
    words = r"\W{0,3}".join(map(re.escape, tokens(reference)))
    found = re.finditer(rf"(?<![a-z0-9]){words}(?![a-z0-9])", plain(reply).casefold())
    return any(map(is_denied, list(found)[-1:]))


def _letters_chosen(reply: str) -> set[str]:
    opening = opening_sentence(reply) or ""
    mark = last_marked_answer(reply)
    stated = (mark and mark.text) or (opening if _OPTION.match(opening) else "")
    return _letters(first_sentence(stated)) or _letters(reply)


def _letters(text: str) -> set[str]:
    named = (found for found in _LETTER.finditer(text) if not is_denied(found))
    return {found[0].upper() for found in named if found[0] not in "AI" or not _is_prose(found)}


def _stands_out(reply: str, word: str, *, in_capitals: bool) -> bool:
    spelling = r"\.?".join(word.upper())
    for found in re.finditer(rf"\b{spelling}\b", reply, re.IGNORECASE | re.ASCII):
        if found[0].isupper() or not (in_capitals or _is_prose(found)):
            return True
    return False


def _is_prose(found: re.Match[str]) -> bool:
    """Whether the word leads on to another, with no capital that grammar did not give it."""
    word, text, start = found[0], found.string, found.start()
    starts_sentence = _SENTENCE_START.search(text, max(start - 8, 0), start)
    unmarked = word.islower() or word == "I" or starts_sentence
    return bool(unmarked and _LEADS_ON.match(text, found.end()))
