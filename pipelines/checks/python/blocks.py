"""Separates the Python in a text from the prose around it."""

import ast
import re
from collections.abc import Iterator
from textwrap import dedent

from reflexq.pipelines.checks.answers.fences import Fence, fenced, spans
from reflexq.pipelines.checks.python.source import does_something, parse

_LANGUAGES = {"python", "python3", "py", "py3", "ipython"}
_CODE_LINE = re.compile(
    r"""
      (?:async\ )?def\ \w+ | class\ \w+\s*[(:] | @[A-Za-z_]
    | import\ [\w.]+(?:\ as\ \w+)?\s*(?:[,;\#]|$) | from\ [\w.]+\ import\b
    | (?:async\ )?(?:if|elif|for|while|with|except|match)\b.*(?::|[(\[{,\\]$)
    | (?:else|try|finally)\s*: | (?:return|yield|raise|assert|del|global|await)\b | pass$
    | [A-Za-z_][\w.]*+[(\[]
    | [A-Za-z_][\w.]*+(?>(?:,\ ?[\w.*]++)*)(?::\ ?[\w.\[\], |]+?)?\ *+(?:[-+*/%&|^]|//|<<|>>)?=(?!=)
    """,
    re.VERBOSE | re.ASCII,
)
_CONTINUATION = re.compile(r"""$|[\s#)\]}]|[rbf]?(?:\"{3}|'{3})""")
_LEXEME = re.compile(r"""\#.*|\"{3}|'{3}|"(?>(?:\\.|[^"\\])*)"|'(?>(?:\\.|[^'\\])*)'|\\.""")
_CALL_START = re.compile(r"(?<![\w.])([A-Za-z_]\w*+)[\w.]*+\(", re.ASCII)
_MAX_CALL_CHARS = 2000


def blocks(text: str) -> list[Fence]:
    """The stretches of the text that are meant as Python, in order. They may not parse."""
    text = text.replace("\r\n", "\n")
    if (tree := parse(dedent(text))) and does_something(tree):
        return [Fence("", text)]
    marked = [block for block in fenced(text, _LANGUAGES) if _is_code(block)]
    return marked or [Fence("", run) for run in _runs_of_code(text)]


def inline_code(reply: str, callable_names: set[str]) -> str | None:
    """Code within a sentence: between backticks, or else a call of one of `callable_names`."""
    quoted = [span for span in spans(reply) if (tree := parse(span)) and does_something(tree)]
    calls = [span for span in quoted if "(" in span]
    found = calls or list(_calls(reply, callable_names)) or quoted
    # `pay()` is how prose names a function, and a wrong call comes before its correction.
    with_arguments = [code for code in found if not re.fullmatch(r"[\w.]+\(\)", code)]
    return next(reversed(with_arguments or found), None)


def _is_code(block: Fence) -> bool:
    """False for a program's output and for an interactive session."""
    if tree := parse(dedent(block.text)):
        return does_something(tree) or "(" in block.text
    first_line = block.text.strip().partition("\n")[0]
    if first_line.startswith(">>>"):
        return False
    return bool(block.language or _CODE_LINE.match(first_line) or first_line.startswith("#"))


def _runs_of_code(text: str) -> Iterator[str]:
    run: list[str] = []
    open_quotes = None
    for line in text.split("\n"):
        if _CODE_LINE.match(line.strip()) or (run and (open_quotes or _CONTINUATION.match(line))):
            run.append(line)
            open_quotes = _quotes_left_open(line, open_quotes)
        elif run:
            yield "\n".join(run)
            run = []
    if run:
        yield "\n".join(run)


def _quotes_left_open(line: str, open_quotes: str | None) -> str | None:
    position = 0
    while True:
        if open_quotes:
            if (closing := line.find(open_quotes, position)) < 0:
                return open_quotes
            position = closing + 3
        if not (lexeme := _LEXEME.search(line, position)):
            return None
        position = lexeme.end()
        open_quotes = lexeme[0] if lexeme[0] in ('"""', "'''") else None


def _calls(reply: str, names: set[str]) -> Iterator[str]:
    end = 0
    for start in _CALL_START.finditer(reply):
        if start[1] in names and start.start() >= end:
            text = reply[start.start() : start.start() + _MAX_CALL_CHARS]
            if call := _leading_call(text):
                end = start.start() + len(call)
                yield call


def _leading_call(text: str) -> str | None:
    for closing in re.finditer(r"\)", text):
        match parse(text[: closing.end()]):
            case ast.Module(body=[ast.Expr(value=ast.Call())]):
                return text[: closing.end()]
    return None
