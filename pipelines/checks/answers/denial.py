"""Tells whether a reply names something only to rule it out."""

import re

_REACH = 50
# Every match of `_BEFORE` holds one of these, which are far quicker to look for.
_HINT = re.compile(r"[NnUu≠=不并]")
_BEFORE = re.compile(
    r"""
    (?: (?:\bnot|n['’]t|\bnever|\bcannot|\bno\ longer|\bneither|\bnor|\banything\ but|\bI\ doubt)
        (?>(?:\ (?:be|equal|to|exactly|think|believe|say|that|it|it's|is|the|answer|option
               |in|an?|really|actually|located|called|(?:city|town)\ of)\b)*)
      | \b(?:more|less|greater|fewer|rather|(?<!none\ )other)\ than | \binstead\ of
      | ≠ | != | \\neq? | 不(?:是|等于|为|选) | 并非 | 不在
    ) [\ *`"($]*+ \Z
    """,
    re.IGNORECASE | re.VERBOSE,
)
_AFTER = re.compile(
    r"""
    [\ *`")$]*+
    (?: is\ (?:wrong|incorrect)\b
      | is(?:\ not|n['’]t)\ (?:right|correct|it|the(?!\ only))\b
      | \?\ no\b | 是错的 | 不对
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_denied(found: re.Match[str]) -> bool:
    """True for the 5 in "not 5", "more than 5" and "5 is wrong"."""
    window = found.string, max(found.start() - _REACH, 0), found.start()
    before = _HINT.search(*window) and _BEFORE.search(*window)
    return bool(before or _AFTER.match(found.string, found.end()))
