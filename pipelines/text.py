"""Small repairs to text that came from a model or a user.

Sandboxed processes import this, so it may use only the standard library.
"""

import json
import re
from itertools import islice
from typing import Any

HAN = "\u3400-\u9fff"

_THOUGHT = re.compile(
    r"\A\s*(?:<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)|(?-i:\[THINK\].*?(?:\[/THINK\]|\Z)))",
    re.DOTALL | re.IGNORECASE,
)
# Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
_THOUGHT_END = re.compile(
    r"</(?P<tag>think|thinking|thought|reasoning)>|<\|channel\|>final<\|message\|>", re.IGNORECASE
)
_END_TOKEN = re.compile(
    r"<[|｜](?:im_end|eo[tms](?:_id)?|end(?:of|[_▁]of[_▁])?[a-z_▁]{0,16}|return)[|｜]>"
    r"|<(?:eos|end_of_turn)>|\[\|endofturn\|\]|</(?P<tag>s)>",
    re.IGNORECASE,
)
_MOST_MARKERS = 100


def strip_reasoning(reply: str) -> str:
    """The reply without the reasoning before it, and up to any end token left in it.

    An unclosed thought leaves nothing.
    """
    for _ in range(_MOST_MARKERS):
        if (shorter := _without_one_marker(reply)) == reply:
            break
        reply = shorter
    return reply


def _without_one_marker(reply: str) -> str:
    if thought := _THOUGHT.match(reply) or _first_unquoted(_THOUGHT_END, reply):
        rest = reply[thought.end() :]
        return rest[1:] if re.match(r" \S", rest) else rest
    if end := _first_unquoted(_END_TOKEN, reply):
        return reply[: end.start()]
    # Spaces before the first line stay: they may be the indentation of a function body.
    return re.sub(r"\A\s*\n", "", reply).rstrip()


def _first_unquoted(markers: re.Pattern[str], reply: str) -> re.Match[str] | None:
    """The first such marker that the reply does not merely quote, or use to close an element."""
    for marker in islice(markers.finditer(reply), _MOST_MARKERS):
        before, after = reply[: marker.start()], reply[marker.end() :]
        is_opened = marker["tag"] and re.search(rf"<{marker['tag']}[ >]", before, re.IGNORECASE)
        is_named = markers is _END_TOKEN and before.endswith(" ") and re.match(r"[.,]| \w", after)
        if not (is_opened or is_named or _is_quoted(before, after)):
            return marker
    return None


def _is_quoted(before: str, after: str) -> bool:
    """Whether the place between the two is within a string, backticks or a fenced block."""
    left, right = before.rpartition("\n")[2], after.partition("\n")[0]
    return bool(
        (before.count("```") % 2 and after.count("```") % 2)
        or any(left.count(quote) % 2 and right.count(quote) % 2 for quote in '"`')
        or (re.search(r"(?<!\w)r?'[^' ]*\Z", left[-40:]) and re.match(r"[^' ]*'(?!\w)", right))
    )


def well_formed(text: str) -> str:
    """The text with lone surrogates replaced: JSON can carry them, but UTF-8 cannot."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def well_formed_json(value: object) -> Any:
    """A copy in which every string is `well_formed`."""
    return json.loads(well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False)))


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters, cut in the middle: both ends of a text tend to matter."""
    if len(text) <= limit:
        return text
    head = (limit - 3) * 2 // 3
    return f"{text[:head]} … {text[len(text) - (limit - 3 - head) :]}"


def estimated_tokens(text: str) -> int:
    """Four bytes a token: near enough for a budget, in English and in Chinese."""
    return -(-len(text.encode(errors="replace")) // 4)


def is_chinese(text: str) -> bool:
    """Whether it is written in Chinese, and does not just quote some. Code does not count."""
    if text.isascii():
        return False
    prose = re.sub(r"```.*?(?:```|\Z)", " ", text[:20_000], flags=re.DOTALL)
    words = re.findall(rf"[{HAN}\u3040-\u30ff]|[^\W\d_{HAN}]+", prose)
    han = [word for word in words if "\u3400" <= word[0] <= "\u9fff"]
    is_japanese = re.search("[\u3041-\u30fa]", prose)
    return bool(han) and not is_japanese and (words[0] == han[0] or len(han) > 0.6 * len(words))
