"""Tells whether a reply names something only to rule it out."""

import re

_REACH = 50
_BEFORE = re.compile(
    r"""
    (?: (?:\bnot|n['’]t|\bnever|\bcannot)
        (?:\ (?:be|equal|to|exactly|think|believe|that|it|it's|is|the|answer|option))*+
      | \b(?:more|less|greater|fewer|rather|other)\ than | \binstead\ of
      | ≠ | != | \\neq? | 不(?:是|等于|为|选) | 并非
    ) [\ *`"($]*+ \Z
    """,
    re.IGNORECASE | re.VERBOSE,
)
_AFTER = re.compile(
    r"""
    [\ *`")$]*+
    (?: is\ (?:wrong|incorrect)\b | is(?:\ not|n['’]t)\ (?:right|correct|the\ answer)\b
      | 是错的 | 不对
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_denied(found: re.Match[str]) -> bool:
    """True for the 5 in "not 5", "more than 5" and "5 is wrong"."""
    before = _BEFORE.search(found.string, max(found.start() - _REACH, 0), found.start())
    return bool(before or _AFTER.match(found.string, found.end()))
