"""The work that every contender does: a wrong answer, a reflection, and then the right answer.

No two tasks, failures or lessons have the same text, so no cache can stand in for the embedder.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import banking77
from task_kinds import KINDS, Kind

ACTOR, REFLECTOR = "actor", "reflector"
MAX_TRIALS = 3
IN_EVERY_LESSON = "must come before"

_SERVICES = ("the public gateway", "the partner portal", "the internal console")
_FAMILIES = [(kind, service) for kind in KINDS for service in _SERVICES]
_WORDS = re.findall(
    r"\w+",
    "account region owner priority channel source label status vendor contract route branch "
    "period version locale session quota policy origin target batch cycle tier group",
)
_TICKET = re.compile(r"Ticket (\d+):")


class Case(NamedTuple):
    number: int
    prompt: str
    expected: str
    feedback: str
    """What the check says of a wrong answer."""
    system: str | None = None


Runner = Callable[[Sequence[Case], int], int]
"""Runs the cases with at most so many calls in flight, and returns how many passed."""


def case(number: int) -> Case:
    kind, service, (first, second, third) = _draw(number)
    random = Random(number)
    prompt = (
        f"Ticket {number}: {kind.prompt(random)} Go through {service}, where {first} is "
        f"{random.randint(2, 999)} and {second} is {random.choice(_WORDS)}. The last such request "
        f"set {third} to {random.randint(2, 999)}, so keep that. Reply with the one call to make."
    )
    feedback = f"The {kind.name} call was refused by {service}: {first} came after {second}."
    return Case(number, prompt, right_answer(number), feedback)


def cases() -> Iterator[Case]:
    return map(case, itertools.count(100_000))


def banking_cases(data: Path) -> list[Case]:
    """Banking77's training messages, which the scripted model labels rightly at once."""
    loaded = banking77.load(data, "dev", 10**6)
    labels = {row["text"].strip(): row["category"] for row in loaded.taught + loaded.scored}
    return [
        Case(number, text, label, "", loaded.system)
        for number, (text, label) in enumerate(labels.items())
    ]


def embedded(case: Case) -> list[str]:
    """The texts whose vectors reflexq needs for it."""
    if not case.feedback:
        return [case.prompt]
    numbers = " ".join(re.findall(r"\d+", case.prompt))
    return [case.prompt, numbers, case.feedback, lesson(case.number)]


def number_in(text: str) -> int:
    """Of the first task that the text quotes."""
    return int(_TICKET.findall(text)[0])


def right_answer(number: int) -> str:
    return f"submit(ticket={number}, ordered=True)"


def wrong_answer(number: int) -> str:
    return f"submit(ticket={number})"


def note(number: int) -> str:
    return f"I should order the fields of request {number}."


def lesson(number: int) -> str:
    kind, service, (first, second, third) = _draw(number)
    return (
        f"{kind.rule} In a {kind.name} call to {service}, {first} {IN_EVERY_LESSON} {second}, "
        f"and {third} goes last."
    )


def _draw(number: int) -> tuple[Kind, str, list[str]]:
    random = Random(-number)
    kind, service = random.choice(_FAMILIES)
    return kind, service, ["_".join(random.sample(_WORDS, 2)) for _ in range(3)]
