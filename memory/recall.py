"""Finds the shared lessons and examples that fit a trial."""

from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random
from typing import Literal, NamedTuple

from reflexq.memory.chroma import Neighbour
from reflexq.memory.gist import dropped_from, holds_all_of
from reflexq.memory.index import Index
from reflexq.memory.keys import View, lesson_of
from reflexq.memory.lesson import Lesson, example_id, system_mark
from reflexq.memory.store import LessonStore, tells_apart
from reflexq.memory.vectors import BLEND_LIKENESS
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Reason, Run
from reflexq.pipelines.task import Task
from reflexq.pipelines.text import estimated_tokens

# One lesson can have many entries, and some lessons found will be left out.
_FETCHED = 48
_MOST_FETCHED = 3072
_SPARE_EXAMPLES = 3
# A lesson this much less similar than the best one is probably about another kind of task.
_MARGIN = 0.15
# Feedback is formulaic, so only a near copy of a failure is the same failure.
_SAME_FAILURE = 0.85

_By = Literal["task", "failure", "pinned"]
_FOUND_BY: dict[View, _By] = {"tasks": "task", "failures": "failure", "examples": "task"}


class Match(NamedTuple):
    lesson: Lesson
    similarity: float


def matches(
    store: LessonStore, index: Index, view: View, text: str, floor: float, fetched: int = _FETCHED
) -> list[Match]:
    """Nearest first, each lesson once. Raises `Unavailable` if Chroma is down."""
    found = _nearest(store, index, view, text, floor, fetched)
    return [Match(_explained(match, _FOUND_BY[view]), match.similarity) for match in found]


def _nearest(
    store: LessonStore, index: Index, view: View, text: str, floor: float, fetched: int = _FETCHED
) -> list[Match]:
    near = [
        entry for entry in index.search(store, view, text, fetched) if entry.similarity >= floor
    ]
    similarity = _by_lesson(near)
    if len(near) == fetched < _MOST_FETCHED and view != "examples" and len(similarity) < 4:
        # A few lessons with many sources, retired ones perhaps, have crowded out the rest.
        return _nearest(store, index, view, text, floor, 8 * fetched)
    return _found(store, similarity)


def _by_lesson(nearest_first: Iterable[Neighbour]) -> dict[str, float]:
    similarity: dict[str, float] = {}
    for entry in nearest_first:
        similarity.setdefault(lesson_of(entry.id), entry.similarity)
    return similarity


def _found(store: LessonStore, similarity: dict[str, float]) -> list[Match]:
    return [Match(one, similarity[id]) for id, one in store.get(similarity).items()]


def _explained(match: Match, by: _By) -> Lesson:
    return match.lesson.replacing(why=Reason(by=by, similarity=round(match.similarity, 2)))


def recall_relevant(
    store: LessonStore, index: Index, task: Task, run: Run, options: Options
) -> list[Lesson]:
    """Lessons from the same failure, then those of similar tasks, then those tasks' examples."""
    gist, failure = store.gist_of(task.prompt), run.trials[-1].feedback if run.trials else None
    floor = options.min_similarity * BLEND_LIKENESS

    def chosen(view: View, text: str, floor: float) -> list[Lesson]:
        near = _nearest(store, index, view, text, floor)
        found = {match.lesson.id: match for match in near if _fits(store, match.lesson, run)}
        best = choose(list(found.values()))[: options.max_lessons]
        return [_explained(found[lesson.id], _FOUND_BY[view]) for lesson in best]

    lessons: list[Lesson] = []
    if options.max_lessons:
        lessons += _pinned(store, index, gist, floor)
        if failure and tells_apart(failure):
            lessons += chosen("failures", failure, _SAME_FAILURE)
        lessons += chosen("tasks", gist, floor)
    first = {lesson.id: lesson for lesson in reversed(lessons)}
    distinct = [first[id] for id in dict.fromkeys(one.id for one in lessons)][: options.max_lessons]
    return _within_budget([*distinct, *_examples(store, index, task, gist, options)], options)


def _pinned(store: LessonStore, index: Index, gist: str, floor: float) -> list[Lesson]:
    """Searched apart, so that no crowd of nearer lessons can hide them."""
    entries = store.pinned_entries()
    found = index.search(store, "tasks", gist, len(entries), entries) if entries else []
    near = _by_lesson(entry for entry in found if entry.similarity >= floor)
    return [_explained(match, "pinned") for match in _found(store, near)]


def recall_regardless(
    store: LessonStore, run: Run, options: Options, random: Random
) -> list[Lesson]:
    """The baselines: the newest lessons or random ones, whatever they are about."""
    found = store.sample(_FETCHED, random) if options.memory == "random" else store.newest(_FETCHED)
    why = Reason(by="random" if options.memory == "random" else "newest")
    usable = [lesson.replacing(why=why) for lesson in found if _fits(store, lesson, run)]
    return _within_budget(usable[: options.max_lessons], options)


def choose(nearest_first: Sequence[Match]) -> list[Lesson]:
    """Of the lessons near the best match, the proven ones; candidates only if there are none.

    A principle sums up proven lessons, so it goes second among them, or it would never get a turn.
    """
    if not nearest_first:
        return []
    floor = nearest_first[0].similarity - _MARGIN
    near = [lesson for lesson, similarity in nearest_first if similarity >= floor]
    pinned = [lesson for lesson, _ in nearest_first if lesson.state == "pinned"]
    verified = sorted((lesson for lesson in near if lesson.state == "verified"), key=_failure_rate)
    candidates = [lesson for lesson in near if lesson.state == "candidate"]
    principles = [lesson for lesson in candidates if lesson.kind == "principle"]
    best = verified if pinned or verified else [c for c in candidates if c.kind != "principle"]
    return pinned + best[:1] + principles[:1] + best[1:]


def _failure_rate(lesson: Lesson) -> float:
    """Lessons that fit one task are shown on much the same tasks, so their records compare."""
    return 1 - (lesson.evidence.passed + 1) / (lesson.evidence.shown + 2)


def _examples(
    store: LessonStore, index: Index, task: Task, gist: str, options: Options
) -> list[Lesson]:
    if not (options.examples and options.max_examples):
        return []
    fetched = options.max_examples + _SPARE_EXAMPLES
    found = matches(store, index, "examples", gist, options.min_similarity, fetched)
    usable = (example for example, _ in found if _is_fit_example(store, example, task, gist))
    return list(islice(usable, options.max_examples))


def _is_fit_example(store: LessonStore, example: Lesson, task: Task, gist: str) -> bool:
    question = example.question or ""
    # Its own answer from an earlier batch, under any preamble, would be a leak and not a lesson.
    is_own = holds_all_of(task.prompt, question) or holds_all_of(question, gist)
    if is_own or example.id == example_id(task.prompt) or example.state == "retired":
        return False
    # An answer is right only under its instructions, and for the passage that it was about.
    return any(
        source.system in (None, system_mark(task))
        and holds_all_of(task.prompt, dropped_from(source.task, question))
        for source in store.sources(example.id)
    )


def _fits(store: LessonStore, lesson: Lesson, run: Run) -> bool:
    """A task already sees its own lessons, in its reflections."""
    if lesson.state == "retired" or any(lesson.id in trial.learned for trial in run.trials):
        return False
    is_unproven_principle = lesson.parents and lesson.state == "candidate"
    parents = store.get(lesson.parents).values() if is_unproven_principle else ()
    return not parents or any(parent.state != "retired" for parent in parents)


def _within_budget(wanted: Iterable[Lesson], options: Options) -> list[Lesson]:
    kept, left = [], options.max_recall_tokens
    for lesson in wanted:
        tokens = estimated_tokens(f"{lesson.question or ''}{lesson.shown_text}")
        if tokens <= left:
            kept.append(lesson)
            left -= tokens
    return kept
