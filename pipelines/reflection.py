"""Reads a reflector's reply: the reflection, which stays with its task, and the general lessons."""

import json
import re
from typing import NamedTuple

from reflexq.pipelines.text import shorten, well_formed

MAX_LESSONS = 3
MAX_LESSON_WORDS = 50
MAX_LESSON_CHARACTERS = 500
MAX_REFLECTION_CHARACTERS = 2000

_HAN = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_HAN}]|[^\s{_HAN}，。；：、！？]+")
_SENTENCE_END = re.compile(r"[.!?](?=\s|$)|[。！？]")
_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d+[.)、])[ \t]+", re.MULTILINE)
_NAME = (
    r"(?:(reflection|反思)|(?:general )?lessons?(?: learn(?:ed|t))?|经验教训|教训|经验)(?: ?\d+)?"
)
# A label starts a line, as a heading or before a colon, or else follows a sentence.
_LABEL = re.compile(
    rf"^[ \t#*>\d.)-]{{0,12}}{_NAME}\**[ \t]*(?:[:：]\**|$)"
    rf"|(?<=[.!?] |.[。！？])\**{_NAME}\**[:：]\**",
    re.IGNORECASE | re.MULTILINE,
)


class Reflection(NamedTuple):
    text: str
    lessons: list[str]


def read_reflection(reply: str) -> Reflection:
    """Understands labelled lines and JSON. A reply in plain text is both reflection and lesson."""
    text, lessons = _from_json(reply) or _from_labels(reply) or (reply, [reply])
    bounded = [lesson for lesson in dict.fromkeys(map(bound_lesson, lessons)) if lesson][
        :MAX_LESSONS
    ]
    # The retry is shown the lessons as part of its reflection, so a pass is evidence for them.
    unsaid = [lesson for lesson in bounded if lesson not in " ".join(text.split())]
    text = " ".join([well_formed(text).strip(), *unsaid]).strip()
    return Reflection(shorten(text, MAX_REFLECTION_CHARACTERS), bounded)


def bound_lesson(text: str) -> str:
    """One line of at most 50 words or Chinese characters, cut after a sentence if one ends near."""
    line = " ".join(well_formed(text).split())
    words = list(_WORD.finditer(line[:MAX_LESSON_CHARACTERS]))
    end = (
        words[MAX_LESSON_WORDS].start() if len(words) > MAX_LESSON_WORDS else MAX_LESSON_CHARACTERS
    )
    if len(line) <= end:
        return line
    stops = [stop.end() for stop in _SENTENCE_END.finditer(line) if end // 2 <= stop.end() <= end]
    return line[: stops[-1] if stops else end].rstrip()


def _from_json(reply: str) -> Reflection | None:
    try:
        data = json.loads(reply[reply.index("{") : reply.rindex("}") + 1])
    except (ValueError, RecursionError):
        return None
    text, lessons = data.get("reflection"), data.get("lessons", data.get("lesson"))
    lessons = lessons if isinstance(lessons, list) else [lessons]
    found = Reflection(
        text if isinstance(text, str) else "",
        [lesson for lesson in lessons if isinstance(lesson, str)],
    )
    return found if found.text or found.lessons else None


def _from_labels(reply: str) -> Reflection | None:
    labels = list(_LABEL.finditer(reply))
    if not labels:
        return None
    reflections: list[str] = []
    lessons: list[str] = []
    ends = [label.start() for label in labels[1:]] + [len(reply)]
    for label, end in zip(labels, ends, strict=True):
        body = reply[label.end() : end].strip()
        if label[1] or label[2]:
            reflections.append(body)
        else:
            lessons += _BULLET.split(body) if _BULLET.match(body) else [body]
    text = "\n".join(reflections) or reply[: labels[0].start()]
    return Reflection(text, lessons or [text])
