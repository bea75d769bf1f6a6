"""The scripted model, which keeps count of its calls and of the time that they are in flight."""

import json
import threading
import time
from collections.abc import Mapping

from peers import workload
from reflexq.local_model.chat_server import text_of
from reflexq.testing import Request

# Only dspy marks fields in this way, and it wants them back as JSON.
_DSPY_FIELD = "[[ ## "


class Meter:
    """A script for `ScriptedEndpoint`. It answers rightly only if shown the task's reflection.

    A message that is among the `labels` is answered rightly at once.
    """

    def __init__(self, labels: Mapping[str, str] = {}) -> None:
        self._labels = labels
        self._lock = threading.Lock()
        self._in_flight = 0
        self.reset(latency=0)

    def reset(self, latency: float) -> None:
        self._latency = latency
        self.calls = self.peak = self.shown_lessons = 0
        self.busy_seconds = 0.0

    def __call__(self, request: Request) -> str:
        arrived, text = time.monotonic(), text_of(request.messages[-1])
        with self._lock:
            self._in_flight += 1
            self.peak = max(self.peak, self._in_flight)
        if self._latency:
            time.sleep(self._latency)
        is_actor, label = request.model == workload.ACTOR, self._labels.get(text.strip())
        with self._lock:
            self._in_flight -= 1
            self.calls += 1
            self.shown_lessons += is_actor and _shows_anothers_lesson(text)
            self.busy_seconds += time.monotonic() - arrived
        return label or (_answer(text) if is_actor else _reflection(text))


def _shows_anothers_lesson(text: str) -> bool:
    """A first trial has no lesson of its own yet."""
    return workload.IN_EVERY_LESSON in text and workload.note(workload.number_in(text)) not in text


def _answer(text: str) -> str:
    number = workload.number_in(text)
    is_told = workload.note(number) in text
    answer = workload.right_answer(number) if is_told else workload.wrong_answer(number)
    return json.dumps({"answer": answer}) if _DSPY_FIELD in text else answer


def _reflection(text: str) -> str:
    number = workload.number_in(text)
    lesson, note = workload.lesson(number), workload.note(number)
    if _DSPY_FIELD in text:
        return json.dumps({"discussion": lesson, "advice": {"self": note}})
    return f"Lesson: {lesson}\nReflection: {note}"
