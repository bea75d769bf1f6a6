"""Reads SQL as text: out of a reply, and for the little that the check must know of it."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from reflexq.pipelines.checks.answers.block_roles import BlockRole, role_after
from reflexq.pipelines.checks.answers.fences import fenced, likeliest_first, spans
from reflexq.pipelines.checks.answers.tags import tagged

_LANGUAGES = {"sql", "sqlite", "sqlite3", "mysql", "postgres", "postgresql", "psql", "tsql"}
_TOKEN = re.compile(
    r"""
      (?P<comment>--[^\n]*+ | /\*.*?(?:\*/|\Z))
    | '(?>(?:[^']|'')*)' | "(?>(?:[^"]|"")*)" | `[^`]*+` | \[[^\[\]]*+\] | \w++ | [<>!=]=|<> | \S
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
_INTRODUCED = re.compile(rf"(?:[:：]\s*+|(?<!`)(?P<tick>`))(?={_READS})")
_MAX_CORRECTIONS = 5
_TERMINATORS = (";", "；", "。")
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
    return _query_in(tagged(reply) or "") or _query_in(reply)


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


def _query_in(reply: str) -> str | None:
    marked = fenced(reply, _LANGUAGES)
    is_settled = any(block.role is BlockRole.FINAL for block in marked)
    if not is_settled and (corrected := _correction_in_prose(reply)):
        return corrected
    blocks = likeliest_first(marked)
    for starts in (_READ, _ANY):
        for block in blocks:
            if starts.match(statement := _from_first_token(block)):
                return _statement(statement)
    return _from_prose(reply) or (blocks[0].strip() if blocks else None)


def _correction_in_prose(reply: str) -> str | None:
    for start in reversed(list(_INTRODUCED.finditer(reply))[-_MAX_CORRECTIONS:]):
        lead = reply[max(start.start() - 200, 0) : start.start()].rpartition("\n")[2]
        # The cue must be close: an explanation may say "final" and then quote a subquery.
        cues = {role_after(lead), role_after(" ".join(lead.split()[-3:]))}
        if "--" in lead or cues != {BlockRole.FINAL}:
            continue
        rest = reply[start.end() :]
        query, _, after = rest.partition("`") if start["tick"] else (_before_prose(rest), "", "")
        # A few words in backticks, such as `SELECT DISTINCT`, mend a query but are not one.
        if re.search(r"\bFROM\b", query, re.IGNORECASE) and not re.match(r",? \w", after):
            return _statement(query).rstrip(".")
    return None


def _tokens(text: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text) if not token["comment"])


def _from_first_token(text: str) -> str:
    first = next(_tokens(text), None)
    return text[first.start() :] if first else ""


def _statement(text: str) -> str:
    """The first statement, or a later one that a comment calls its correction.

    A write after it is kept, so that it fails the check.
    """
    ends = [token.end() for token in _tokens(text) if token[0] in _TERMINATORS]
    start, stop = 0, ends[0] if ends else len(text) + 1
    for end, next_end in pairwise([*ends, len(text) + 1]):
        after = text[end : end + 500]
        following = _from_first_token(after)
        comment = after.removesuffix(following)
        if _READ.match(following):
            if role_after(comment) is BlockRole.FINAL:
                start, stop = end + len(comment), next_end
        elif _ANY.match(following):
            return _TOKEN.sub(lambda token: ";" if token[0] == "；" else token[0], text).strip()
    return text[start : stop - 1].strip()


def _from_prose(reply: str) -> str | None:
    if not _ANY.match(_from_first_token(reply)):
        quoted = [span for span in spans(reply) if _ANY.match(span) and " " in span]
        if quoted and not _STARTS[0].search(reply):
            return _statement(max(quoted, key=len))
    for pattern in _STARTS:
        if start := pattern.search(reply):
            return _statement(_before_prose(reply[start.start("sql") :])).rstrip(".")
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
