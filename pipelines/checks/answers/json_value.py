"""Takes the JSON out of a reply. It mends the notation, and never supplies a missing part."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress

from pydantic import JsonValue

from reflexq.pipelines.checks.answers.block_roles import BlockRole, role_after
from reflexq.pipelines.checks.answers.explanation import has_second_thoughts
from reflexq.pipelines.checks.answers.fences import (
    Fence,
    fenced,
    has_whole_block,
    likeliest_first,
    spans,
)
from reflexq.pipelines.checks.answers.tags import tagged
from reflexq.pipelines.text import shorten, well_formed_json

MAX_DEPTH = 40
_MAX_ATTEMPTS = 20

_LANGUAGES = {"json", "jsonc", "json5", "js", "javascript", "python"}
_STRING = r'"(?>(?:[^"\\]++|\\.)*)(?:"|\\?\Z)'
_SINGLE_QUOTED = r"(?<![\w\\])'(?>(?:[^'\\\n]++|\\.)*)'"
_COMMENT = r"(?<!:)//[^\n]*+|/\*.*?(?:\*/|\Z)"
_BRACKET = re.compile(rf"{_STRING}|{_SINGLE_QUOTED}|{_COMMENT}|[\[\]{{}}]", re.DOTALL)
_SLIP = re.compile(
    rf"""
      {_STRING}
    | (?P<quoted>{_SINGLE_QUOTED})
    | (?P<surplus>{_COMMENT} | ,(?=(?>(?:\s|{_COMMENT})*)[\]}}]))
    | \b(?P<key>[^\W\d]\w*+)(?=\s*+:)
    | \b(?P<constant>True|False|None)\b
    """,
    re.DOTALL | re.VERBOSE,
)
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_OPENING = re.compile(
    r"""\{\s*+(?:["'}/]|\w++\s*+:|\Z)"""
    r"""|\[\s*+(?:["'\[\]{/]|-?\d|(?:true|false|null|True|False|None)\b|\Z)"""
)
_SCHEMA = re.compile(r'"\$schema"\s*+:|"type"\s*+:\s*+"object"')
_CITATION = re.compile(r"\[\d+\]")


class NoJson(Exception):
    """The reply gives no JSON. The message is feedback."""


def extract_json(reply: str, schema: object = None) -> JsonValue:
    """The value that the reply gives. A copy of `schema` beside it is passed over."""
    with suppress(NoJson):
        return load(reply)
    candidates = _candidates(reply)
    wants_schema = _asks_for_schema(schema)
    candidates.sort(key=lambda text: _is_schema(text) != wants_schema)
    for text in candidates[:_MAX_ATTEMPTS]:
        try:
            if (value := load(text)) != schema or not schema:
                return value
        except NoJson:
            # Once a reply's main JSON is broken, a lesser piece is not its answer.
            if _OPENING.match(text):
                raise
    raise NoJson("The answer holds no JSON. Reply with the JSON alone.")


def object_in(reply: str) -> dict[str, JsonValue] | None:
    """For a reply that no check reads: the object that it opens with or fences as JSON, if any."""
    if reply.lstrip("` \r\n").startswith("{") or "```json" in reply:
        with suppress(NoJson):
            return value if isinstance(value := extract_json(reply), dict) else None
    return None


def has_whole_json(reply: str) -> bool:
    """Whether a reply that was cut off had given its JSON by then."""
    start, end = next(outermost(reply), (None, 0))
    is_closed = start == 0 and reply.endswith(("}", "]"), 0, end)
    return (is_closed and not has_second_thoughts(reply[end:])) or has_whole_block(reply)


def _asks_for_schema(schema: object) -> bool:
    rules = [schema.get("required"), schema.get("properties")] if isinstance(schema, dict) else []
    return any(isinstance(names, list | dict) and "properties" in names for names in rules)


def _is_schema(text: str) -> bool:
    return '"properties"' in text and bool(_SCHEMA.search(text))


def _candidates(reply: str) -> list[str]:
    """The texts that may be the reply's JSON, the likeliest first."""
    inside = (tagged(reply) or "").strip()
    if inside and (found := _bracketed(inside)):
        return found
    blocks = fenced(reply, _LANGUAGES)
    found = _pieces(blocks) + (_bracketed(reply) or spans(reply)[-1:])
    quoted = set(_pieces([block for block in blocks if block.role is BlockRole.QUOTED]))
    return ([inside] if inside else []) + sorted(found, key=quoted.__contains__)


def _pieces(blocks: list[Fence]) -> list[str]:
    return [piece for text in likeliest_first(blocks) for piece in _bracketed(text) or [text]]


def _bracketed(text: str) -> list[str]:
    """The outermost objects and arrays, by their role and then the longest first."""
    found = sorted(_offered(text), key=lambda one: (one.role, len(one.text)), reverse=True)
    return [one.text for one in found]


def _offered(text: str) -> Iterator[Fence]:
    position = 0
    for start, end in outermost(text):
        lead, position = text[position:start], end
        before = text[max(start - 4, 0) : start].rstrip(" *`")
        in_sentence = bool(before) and not before.endswith((":", "：", "\n", "是", "is"))
        if not (in_sentence and _CITATION.fullmatch(text, start, end)):
            yield Fence("", text[start:end], role_after(lead))


def outermost(text: str) -> Iterator[tuple[int, int]]:
    """Where each object or array that is in no other starts and ends. It may be malformed."""
    position = 0
    while opening := _OPENING.search(text, position):
        position = _end(text, opening.start())
        yield opening.start(), position


def _end(text: str, start: int) -> int:
    """Just past the bracket that closes the one at `start`, or the end of the text."""
    return next((end for end, depth in _depths(text, start) if depth == 0), len(text))


def _depths(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += (token[0] in "[{") - (token[0] in "]}")
        yield token.end(), depth


def load(text: str) -> JsonValue:
    depths = [depth for _, depth in _depths(text)] or [0]
    if max(depths) > MAX_DEPTH:
        raise NoJson(f"The JSON is nested more than {MAX_DEPTH} levels deep.")
    if depths[-1] > 0:
        raise NoJson("The JSON is cut off or has an unclosed bracket or quote. Give it whole.")
    try:
        value = json.loads(
            _SLIP.sub(_mend, text), strict=False, parse_float=_finite, parse_constant=_finite
        )
    except json.JSONDecodeError as error:
        near = " ".join(error.doc[max(error.pos - 30, 0) : error.pos + 20].split())
        raise NoJson(f"The JSON is malformed: {error.msg}, near `{near}`.") from None
    except ValueError:
        raise NoJson("The JSON holds a number with too many digits.") from None
    # An escape such as \ud800 is valid JSON, but gives a string that UTF-8 cannot carry.
    clean: JsonValue = well_formed_json(value)
    return clean


def _mend(slip: re.Match[str]) -> str:
    match slip.lastgroup:
        case "quoted":
            escapes = {"\\'": "'", '"': '\\"'}
            inside = re.sub(r'\\.|"', lambda found: escapes.get(found[0], found[0]), slip[0][1:-1])
            return f'"{inside}"'
        case "surplus":
            return " "
        case "key":
            return f'"{slip[0]}"'
        case "constant":
            return _CONSTANTS[slip[0]]
    return slip[0]


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise NoJson(f"{shorten(number, 30)} is not a number that JSON allows.")
    return value
