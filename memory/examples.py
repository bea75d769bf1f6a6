"""Finds the examples that are right for a task, and counts those that are not."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import sqrt

from reflexq.memory.index.search import FETCHED, Match, Search, distinct
from reflexq.memory.lesson import (
    Lesson,
    Neighbour,
    Source,
    example_id,
    functions_hash,
    system_hash,
    twin_id,
)
from reflexq.memory.sentences import contains_sentences, dropped_from, embeddable, goes_on_from
from reflexq.memory.system_messages import is_rewording
from reflexq.pipelines.checks.answers.calls import read_calls
from reflexq.pipelines.questions.functions import can_be_made
from reflexq.pipelines.records import LeftOut
from reflexq.pipelines.task import Task

NEAREST = 3
"""So many examples are always worth showing. Only their absence is reported."""

_NEIGHBOURS = 32
# Shared spelling tells near tasks apart better than their vectors alone.
_OVERLAP_WEIGHT = 0.4
# Taken from the closeness of an example that had another wording of the system message.
_REWORDED_PENALTY = 0.1
# An example this much less close than the nearest adds tokens and little else.
_MARGIN = 0.15


def find_neighbours(
    search: Search, task: Task, floor: float, *, is_retry: bool = False
) -> tuple[list[Neighbour], Counter[LeftOut]]:
    """Closest first, with a count by reason of the nearest examples that could not be used."""
    for count in (_NEIGHBOURS, _NEIGHBOURS + 2 * FETCHED):
        found = distinct(search.hits("examples", search.stripped, floor, count))
        usable, left_out = _usable(search, found, task, is_retry)
        if len(usable) >= NEAREST or len(found) < count:
            break
    return sorted(usable, key=lambda one: -one.closeness)[:_NEIGHBOURS], left_out


def worth_showing(neighbours: Sequence[Neighbour]) -> list[Lesson]:
    """The most useful first."""
    return [
        Match(one.example, one.similarity).explained("task")
        for place, one in enumerate(neighbours)
        if place < NEAREST or one.closeness >= neighbours[0].closeness - _MARGIN
    ]


def closeness_of(similarity: float, one: str, other: str) -> float:
    return similarity + _OVERLAP_WEIGHT * _overlap(one, other)


def _usable(
    search: Search, found: Sequence[Match], task: Task, is_retry: bool
) -> tuple[list[Neighbour], Counter[LeftOut]]:
    """An answer is right only under its instructions, and for the passage that it was about.

    What looks like a rewording of the system message may yet ask for something else. So its
    examples give way to those of the present wording, and are not shown to a retry. A mistake of
    ours then costs a few first trials, and no task.
    """
    usable, left_out, stripped = list[Neighbour](), Counter[LeftOut](), search.stripped
    sources = search.store.sources_of_examples([example.id for example, _ in found])
    own_id, twin, system = example_id(task.prompt), twin_id(task.prompt), system_hash(task)

    def is_own(example: Lesson) -> bool:
        """Its own answer or its twin's, from any batch and under any preamble, would be a leak."""
        question = example.question or ""
        return (
            example.id == own_id
            or any(twin_id(source.task) == twin for source in sources[example.id][:1])
            or any(goes_on_from(source.task, task.prompt) for source in sources[example.id][:1])
            or contains_sentences(task.prompt, question)
            or contains_sentences(question, stripped)
        )

    others = (one for one in found if not is_own(one.lesson))
    for place, (example, similarity) in enumerate(others):
        if not _suits_the_functions(example, sources[example.id], task):
            left_out["functions"] += place < NEAREST
            continue
        fitting = _on_the_same_passage(example, sources[example.id], task)
        closeness = closeness_of(similarity, stripped, example.question or "")
        if exact := [one for one in fitting if one.system in (None, system)]:
            usable.append(Neighbour(example, similarity, closeness, _most_trusted(exact)))
        elif reworded := [one for one in fitting if _is_reworded(search, one, task)]:
            if not is_retry:
                closeness -= _REWORDED_PENALTY
                usable.append(Neighbour(example, similarity, closeness, _most_trusted(reworded)))
        elif place < NEAREST:
            left_out["system" if fitting else "passage"] += 1
    return usable, left_out


def _suits_the_functions(example: Lesson, sources: Sequence[Source], task: Task) -> bool:
    """Its calls must be ones that this task could make. Any other answer needs the same offer."""
    offers = {source.functions for source in sources if source.wording is None} or {None}
    if task.functions and (calls := read_calls(example.text, task.functions)):
        return all(can_be_made(call, task.functions) for call in calls)
    return functions_hash(task) in offers


def _on_the_same_passage(example: Lesson, sources: Sequence[Source], task: Task) -> list[Source]:
    answering = [source for source in sources if source.wording is None] or sources
    return [
        source
        for source in answering
        if contains_sentences(task.prompt, dropped_from(source.task, example.question or ""))
    ]


def _is_reworded(search: Search, source: Source, task: Task) -> bool:
    old, new = source.instructions, task.system
    return bool(old and new and is_rewording(search.index.embedder, old, new))


def _most_trusted(sources: Sequence[Source]) -> Source:
    return max(sources, key=lambda source: source.is_authority)


def _overlap(one: str, other: str) -> float:
    """The cosine of their sets of four-character runs."""
    ours, theirs = _runs(one), _runs(other)
    return len(ours & theirs) / sqrt(len(ours) * len(theirs) or 1)


@lru_cache(maxsize=1024)
def _runs(text: str) -> frozenset[int]:
    words = " ".join(["", *re.findall(r"\w+", embeddable(text).casefold()), ""])
    return frozenset(map(hash, zip(words, words[1:], words[2:], words[3:], strict=False)))
