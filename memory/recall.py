"""Chooses the shared lessons that a trial is shown."""

from collections.abc import Sequence

from reflexq.memory.index import Index
from reflexq.memory.lesson import Lesson
from reflexq.memory.store import LessonStore, lesson_of
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run

# One lesson can have many entries, and some lessons found will be left out.
_FETCHED = 48
# A lesson this much less similar than the best one is probably about another kind of task.
_MARGIN = 0.15


def recall_newest(store: LessonStore, run: Run, options: Options) -> list[Lesson]:
    """The flat list: the latest lessons, whatever they are about."""
    usable = [lesson for lesson in store.newest(_FETCHED) if _usable(lesson, run)]
    return usable[: options.max_lessons]


def recall_relevant(
    store: LessonStore, index: Index, task: str, run: Run, options: Options
) -> list[Lesson]:
    """The lessons of the tasks most like this one. Raises `Unavailable` if Chroma is down."""
    if store.is_empty():
        if options.shares_lessons:
            index.embedder.warm_up()
        return []
    similarity: dict[str, float] = {}
    for entry in index.search(store, task, _FETCHED):
        if entry.similarity >= options.min_similarity:
            similarity.setdefault(lesson_of(entry.id), entry.similarity)
    found = [lesson for lesson in store.get(similarity).values() if _usable(lesson, run)]
    return choose([(lesson, similarity[lesson.id]) for lesson in found])[: options.max_lessons]


def choose(nearest_first: Sequence[tuple[Lesson, float]]) -> list[Lesson]:
    """Of the lessons near the best match, the verified ones; candidates only if there are none."""
    if not nearest_first:
        return []
    floor = nearest_first[0][1] - _MARGIN
    near = [lesson for lesson, similarity in nearest_first if similarity >= floor]
    return [lesson for lesson in near if lesson.state == "verified"] or near


def _usable(lesson: Lesson, run: Run) -> bool:
    """A task already sees its own lessons, in its reflections."""
    return lesson.state != "retired" and not any(lesson.id in trial.learned for trial in run.trials)
