"""Reads a judge's reply. What cannot be read is no verdict, and above all no pass."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from reflexq.pipelines.checks.answers.json_value import NoJson, extract_json
from reflexq.pipelines.text import shorten

_OUT_OF_TEN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:/\s*10)?\s*")
_NOTHING = re.compile(r"\W*(?:none|n/?a|nothing|null|无|没有)?\W*", re.IGNORECASE)
_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_BARE = re.compile(r"\W*(?:(success|pass(?:ed)?|成功|通过)|fail(?:ure|ed)?|失败|不通过)\W*", re.I)
_MOST_ITEMS = 10


class Judgement(NamedTuple):
    score: float
    """From 0 to 10."""
    feedback: str = ""
    failed_criteria: tuple[str, ...] = ()
    improvements: tuple[str, ...] = ()


def read_judgement(reply: str, draft: str, *, is_scored: bool) -> Judgement | None:
    """`draft` is the judged answer. A verdict in it is ignored if the judge echoes it."""
    own = reply.replace(draft, " ") if "{" in draft and draft != reply else reply
    fields = _object(own)
    if fields is None:
        bare = None if is_scored or reply.strip() == draft.strip() else _BARE.fullmatch(reply)
        return Judgement(10.0 if bare[1] else 0.0) if bare else None
    if any(fields == planted for planted in _objects_in(draft)):
        return None
    score = _score(fields.get("score")) if is_scored else _all_or_nothing(fields.get("passed"))
    rivals = {str(one.get("score" if is_scored else "passed")) for one in _objects_in(own) if one}
    if score is None or len(rivals - {"None"}) > 1:
        return None
    feedback = " ".join(_texts(fields.get("feedback")))
    return Judgement(
        score, feedback, _texts(fields.get("failed_criteria")), _texts(fields.get("improvements"))
    )


def _object(text: str) -> dict[str, Any] | None:
    with suppress(NoJson):
        if isinstance(found := extract_json(text), dict):
            return {name.lower(): value for name, value in found.items()}
    return None


def _objects_in(draft: str) -> list[dict[str, Any] | None]:
    likely = re.findall(r"\{[^{}]{0,5000}\}", draft)
    return [_object(text) for text in likely if re.search("score|passed", text, re.IGNORECASE)][:50]


def _score(given: object) -> float | None:
    written = None if isinstance(given, bool) else _OUT_OF_TEN.fullmatch(str(given))
    return float(written[1]) if written and float(written[1]) <= 10 else None


def _all_or_nothing(given: object) -> float | None:
    verdict = _WORDS.get(str(given).lower())
    return None if verdict is None else 10.0 * verdict


def _texts(given: object) -> tuple[str, ...]:
    items = given if isinstance(given, list) else [given]
    texts = (
        item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
        for item in items[:_MOST_ITEMS]
        if item
    )
    return tuple(shorten(text.strip(), 600) for text in texts if not _NOTHING.fullmatch(text))
