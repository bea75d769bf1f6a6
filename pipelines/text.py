"""Small repairs to text that came from a model or a user.

Sandboxed processes import this, so it may use only the standard library.
"""

import re

HAN = "\u3400-\u9fff"

_THOUGHT = re.compile(
    r"\A\s*<(think|thinking|reasoning)>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE
)
# Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
_UNOPENED_THOUGHT = re.compile(r"\A(?:(?!<think>).)*?^</think>", re.DOTALL | re.MULTILINE)


def strip_reasoning(reply: str) -> str:
    """The reply without the reasoning that precedes it. An unclosed thought leaves nothing."""
    while (shorter := _THOUGHT.sub("", reply)) != reply:
        reply = shorter
    # Spaces before the first line stay: they may be the indentation of a function body.
    return re.sub(r"\A\s*\n", "", _UNOPENED_THOUGHT.sub("", reply)).rstrip()


def well_formed(text: str) -> str:
    """The text with lone surrogates replaced: JSON can carry them, but UTF-8 cannot."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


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
