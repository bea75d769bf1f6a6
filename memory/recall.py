"""Finds the shared lessons and examples that fit a trial."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random
from typing import Literal

from reflexq.memory.evidence.holdouts import Recall
from reflexq.memory.examples import NEAREST, find_neighbours, worth_showing
from reflexq.memory.index.search import FETCHED, Hit, Match, Search, distinct
from reflexq.memory.index.sync import Index
from reflexq.memory.index.vectors import BLEND_SIMILARITY
from reflexq.memory.lesson import Lesson, Neighbour, state_of, twin_id
from reflexq.memory.sentences import goes_on_from
from reflexq.memory.shareable import mentions_any
from reflexq.memory.store.lessons import LessonStore, is_distinctive
from reflexq.pipelines.checks import references
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import LeftOut, Reason, Run
from reflexq.pipelines.task import Task, as_list
from reflexq.pipelines.text import estimated_tokens

# A lesson this much less similar than the best one is probably about another kind of task.
_MARGIN = 0.15
# Feedback is formulaic, so only a near copy of a failure is the same failure.
_SAME_FAILURE = 0.85
_SOURCES_READ = 8

_Found = dict[Literal["task", "failure"], list[Hit]]


def recall_relevant(
    store: LessonStore, index: Index, task: Task, run: Run, options: Options
) -> Recall:
    """Lessons from the same failure, then those of similar tasks, then those tasks' examples."""
    search = Search(store, index, task.prompt)
    lessons, self_taught = _lessons(search, task, run, options)
    lessons = _without_spoilers(store, lessons, task)
    neighbours, left_out = list[Neighbour](), Counter[LeftOut]()
    if options.examples and options.max_examples:
        floor, is_retry = options.min_similarity, bool(run.trials)
        neighbours, left_out = find_neighbours(search, task, floor, is_retry=is_retry)
    examples = worth_showing(neighbours)[: options.max_examples]
    shown = _within_budget([*lessons, *examples], options)
    left_out["room"] += sum(example not in shown for example in examples[:NEAREST])
    return Recall(
        shown=shown,
        self_taught=self_taught,
        left_out={} if run.trials else dict(+left_out),
        neighbours=tuple(neighbours),
    )


def recall_regardless(
    store: LessonStore, task: Task, run: Run, options: Options, random: Random
) -> Recall:
    """The baselines: the newest lessons or random ones, whatever they are about."""
    found = store.sample(FETCHED, random) if options.memory == "random" else store.newest(FETCHED)
    why = Reason(by="random" if options.memory == "random" else "newest")
    usable = [lesson.replacing(why=why) for lesson in found if _fits(store, lesson, run)]
    others = (lesson for lesson in usable if not _is_only_from(store, lesson, task))
    lessons, self_taught = _with_or_without_its_own(
        usable[: options.max_lessons], list(islice(others, options.max_lessons)), task, options
    )
    lessons = _without_spoilers(store, lessons, task)
    return Recall(shown=_within_budget(lessons, options), self_taught=self_taught)


def _lessons(search: Search, task: Task, run: Run, options: Options) -> tuple[list[Lesson], bool]:
    if not options.max_lessons:
        return [], False
    floor, found = options.min_similarity * BLEND_SIMILARITY, _Found()
    if run.trials and (failure := run.trials[-1].feedback or "") and is_distinctive(failure):
        found["failure"] = search.hits("failures", failure, _SAME_FAILURE)
    found["task"] = search.hits("tasks", search.stripped, floor)
    pinned = _pinned(search, floor)

    def best_of(found: _Found) -> list[Lesson]:
        lessons = {match.lesson.id: match.explained("pinned") for match in distinct(pinned)}
        for by, hits in found.items():
            near = {m.lesson.id: m for m in distinct(hits) if _fits(search.store, m.lesson, run)}
            for lesson in choose(list(near.values()))[: options.max_lessons]:
                lessons.setdefault(lesson.id, near[lesson.id].explained(by))
        return list(lessons.values())[: options.max_lessons]

    others = {by: [hit for hit in hits if not hit.is_own] for by, hits in found.items()}
    best = best_of(found)
    has_own = any(hit.is_own for hits in found.values() for hit in hits)
    of_others = best_of(others) if has_own else best
    lessons, self_taught = _with_or_without_its_own(best, of_others, task, options)
    # A pinned lesson is shown all the same, since a person chose it.
    is_own_pin = len(distinct(hit for hit in pinned if not hit.is_own)) < len(distinct(pinned))
    return lessons, self_taught or is_own_pin


def _with_or_without_its_own(
    best: list[Lesson], of_others: list[Lesson], task: Task, options: Options
) -> tuple[list[Lesson], bool]:
    """The lessons to show, and whether any was found only because this same task taught it.

    A task that is run again may see its own lessons, so that it need not repeat its mistake. It
    may not if memory is frozen, as for scoring, or if a lesson mentions the task's reference.
    """
    if {lesson.id for lesson in best} == {lesson.id for lesson in of_others}:
        return of_others, False
    if options.freeze_memory or any(_mentions_reference(lesson, task) for lesson in best):
        return of_others, False
    return best, True


def _without_spoilers(store: LessonStore, lessons: list[Lesson], task: Task) -> list[Lesson]:
    """A later turn of the task's own chat has seen its reference, and a lesson may repeat that."""

    def spoils(lesson: Lesson) -> bool:
        sources = store.some_sources(lesson.id, _SOURCES_READ)
        return any(goes_on_from(source.task, task.prompt) for source in sources)

    return [one for one in lessons if not (_mentions_reference(one, task) and spoils(one))]


def _mentions_reference(lesson: Lesson, task: Task) -> bool:
    answers = references([*as_list(task.check), *as_list(task.hidden_check)])
    # A lesson would name an option without its letter.
    return mentions_any(lesson.text, [*answers, *(task.choices or ())])


def _pinned(search: Search, floor: float) -> list[Hit]:
    """Searched separately, so that no crowd of nearer lessons can hide them."""
    entries = search.store.pinned_entries()
    return search.hits("tasks", search.stripped, floor, len(entries), entries) if entries else []


def choose(nearest_first: Sequence[Match]) -> list[Lesson]:
    """Of the lessons near the best match, the proven ones; candidates only if there are none.

    A principle sums up proven lessons, so it goes second among them, or it would never be shown.
    """
    if not nearest_first:
        return []
    floor = nearest_first[0].similarity - _MARGIN
    near = [lesson for lesson, similarity in nearest_first if similarity >= floor]
    pinned = [lesson for lesson, _ in nearest_first if lesson.state == "pinned"]
    verified = sorted((lesson for lesson in near if lesson.state == "verified"), key=_failure_rate)
    candidates = [lesson for lesson in near if lesson.state == "candidate"]
    principles = [lesson for lesson in candidates if lesson.kind == "principle"]
    # A pin alone proves nothing, or a person's edit of one lesson would silence its neighbours.
    is_proven = any(state_of("candidate", lesson.evidence) == "verified" for lesson in near)
    best = verified if verified or is_proven else [c for c in candidates if c.kind != "principle"]
    return pinned + best[:1] + principles[:1] + best[1:]


def _failure_rate(lesson: Lesson) -> float:
    """Lessons that fit one task are shown on much the same tasks, so their rates compare."""
    return 1 - (lesson.evidence.passed + 1) / (lesson.evidence.shown + 2)


def _fits(store: LessonStore, lesson: Lesson, run: Run) -> bool:
    """A task already sees its own lessons, in its reflections."""
    if lesson.state == "retired" or any(lesson.id in trial.learned for trial in run.trials):
        return False
    is_unproven_principle = lesson.parents and lesson.state == "candidate"
    parents = store.get(lesson.parents).values() if is_unproven_principle else ()
    return not parents or any(parent.state != "retired" for parent in parents)


def _is_only_from(store: LessonStore, lesson: Lesson, task: Task) -> bool:
    twin, sources = twin_id(task.prompt), store.some_sources(lesson.id, _SOURCES_READ)
    return all(source.failure is not None and twin_id(source.task) == twin for source in sources)


def _within_budget(wanted: Iterable[Lesson], options: Options) -> tuple[Lesson, ...]:
    kept, left = [], options.max_recall_tokens
    for lesson in wanted:
        tokens = estimated_tokens(f"{lesson.question or ''}{lesson.shown_text}")
        if tokens <= left:
            kept.append(lesson)
            left -= tokens
    return tuple(kept)
