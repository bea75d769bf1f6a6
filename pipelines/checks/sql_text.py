"""Reads SQL as text: out of a reply, and for the little that the check must know of it."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from reflexq.pipelines.checks.fences import fenced, likeliest_first, spans

_LANGUAGES = {"sql", "sqlite", "sqlite3", "mysql", "postgres", "postgresql", "psql", "tsql"}
_TOKEN = re.compile(
    r"""
      (?P<comment>--[^\n]*+ | /\*.*?(?:\*/|\Z))
    | '(?:[^']|'')*+' | "(?:[^"]|"")*+" | `[^`]*+` | \[[^\[\]]*+\] | \w++ | [<>!=]=|<> | \S
    """,
    re.DOTALL | re.VERBOSE,
)
_READS = (
    r"SELECT\b|VALUES\s*+\("
    r"|WITH\s++(?:RECURSIVE\s++)?\S+?\s*+(?:\([^()]*+\)\s*+)?\bAS\s*+(?:\(|NOT\b|MATERIALIZED)"
)
_WRITES = (
    r"(?:INSERT|REPLACE)\s++(?:OR|INTO)\b|UPDATE\s++\S++\s++SET\b|DELETE\s++FROM\b"
    r"|(?:DROP|CREATE|ALTER)\s++(?:TABLE|VIEW|INDEX|TRIGGER|TEMP)|(?:PRAGMA|ATTACH|VACUUM)\b"
)
_STATEMENT = f"(?:{_READS}|{_WRITES})"
_READ = re.compile(_READS, re.IGNORECASE)
_ANY = re.compile(_STATEMENT, re.IGNORECASE)
# The surest first: "Select" and "select" also start English sentences.
_STARTS = (
    re.compile(rf"^[ \t]*+(?P<sql>{_STATEMENT})", re.MULTILINE),
    re.compile(rf"^[ \t]*+(?=[a-z])(?P<sql>(?i:{_STATEMENT}))", re.MULTILINE),
    re.compile(rf"(?<![A-Za-z_])(?P<sql>{_STATEMENT})"),
    re.compile(rf"(?:^|[:：]|\bis)[ \t]*+(?P<sql>{_STATEMENT})", re.MULTILINE | re.IGNORECASE),
)
_CLAUSES = (
    "select|from|where|group|order|having|limit|offset|join|inner|left|right|full|cross|natural"
    "|on|using|and|or|union|intersect|except|window|case|when|then|else|end|as"
)
_CLAUSE = re.compile(rf"(?:{_CLAUSES})\b|[(),]", re.IGNORECASE)
_SENTENCE = re.compile(r"[A-Z][a-z']*(?::|,? [a-z]+ [a-z]+)|\*\*|#|```|[\u4e00-\u9fff].*[，。：]")


class Comparison(NamedTuple):
    column: str
    operator: str
    """`=` or `LIKE`."""
    literal: str


def extract_query(reply: str) -> str | None:
    """The statement that the reply gives. It need not be valid, nor only read."""
    blocks = likeliest_first(fenced(reply, _LANGUAGES))
    for starts in (_READ, _ANY):
        for block in blocks:
            if starts.match(statement := _from_first_token(block)):
                return _statement(statement)
    return _from_prose(reply) or (blocks[0].strip() if blocks else None)


def is_ordered(query: str) -> bool:
    """Whether the query has an ORDER BY outside all parentheses."""
    depth, previous = 0, ""
    for token in _tokens(query):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0 and (previous, token[0].upper()) == ("ORDER", "BY"):
            return True
        previous = token[0].upper()
    return False


def comparisons(query: str) -> Iterator[Comparison]:
    """Where a column is compared with quoted text, by `=`, `<>`, `LIKE` or `IN`."""
    words = [token[0] for token in _tokens(query) if token[0].upper() != "NOT"]
    column = operator = None
    for before, word in pairwise(words):
        if word.upper() in ("=", "==", "!=", "<>", "LIKE", "IN"):
            column, operator = before.strip('"`[]'), "LIKE" if word.upper() == "LIKE" else "="
        elif column and operator and len(word) > 1 and word[0] in "'\"":
            yield Comparison(column, operator, word[1:-1].replace(word[0] * 2, word[0]))
        elif word not in ("(", ","):
            column = None


def _tokens(text: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text) if not token["comment"])


def _from_first_token(text: str) -> str:
    first = next(_tokens(text), None)
    return text[first.start() :] if first else ""


def _statement(text: str) -> str:
    """Up to the first semicolon. A write after it is kept, so that it fails the check."""
    ends = [token.end() for token in _tokens(text) if token[0] == ";"]
    for end in ends:
        following = _from_first_token(text[end : end + 500])
        if _ANY.match(following) and not _READ.match(following):
            return text.strip()
    return text[: ends[0] - 1].strip() if ends else text.strip()


def _from_prose(reply: str) -> str | None:
    if not _ANY.match(_from_first_token(reply)):
        quoted = [span for span in spans(reply) if _ANY.match(span) and " " in span]
        if quoted and not _STARTS[0].search(reply):
            return _statement(max(quoted, key=len))
    for pattern in _STARTS:
        if start := pattern.search(reply):
            return _statement(_before_prose(reply[start.start("sql") :])).rstrip(".。")
    return None


def _before_prose(text: str) -> str:
    lines = text.split("\n")
    for number, (above, line) in enumerate(pairwise(lines), start=1):
        if not line.strip() or line[0].isspace() or _ANY.match(line):
            continue
        is_clause = _CLAUSE.match(line) and not line.rstrip().endswith((".", ":"))
        if not is_clause and (_SENTENCE.match(line) or not above.strip()):
            return "\n".join(lines[:number])
    return text
