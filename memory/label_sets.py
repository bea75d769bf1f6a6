"""A closed set of labels in a namespace, calibrated by leaving each of its rows out in turn."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from typing import NamedTuple

from reflexq.memory.calibration import Calibration, signals_of
from reflexq.memory.examples import find_neighbours
from reflexq.memory.index.search import Search
from reflexq.memory.index.sync import Index
from reflexq.memory.labels import (
    frame_of,
    implied_label,
    is_closed,
    is_listed,
    is_short,
    lists_in,
    stated_label,
    voters,
    votes,
)
from reflexq.memory.lesson import Lesson, Source, digest
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.track_record import Outcome
from reflexq.pipelines.records import Trial
from reflexq.pipelines.task import Task

_SAMPLED, _LEFT_OUT, _GUESSES = 2000, 200, 4
_SEARCHES_AT_ONCE = 16
# The vote must remove this share of the errors of always giving the commonest label.
_LEAST_SKILL = 0.2


class LabelSet(NamedTuple):
    labels: frozenset[str]
    calibration: Calibration
    has_system: bool
    frame: tuple[str, str]
    """The template's text around its rows' own."""
    votes_tell: bool
    """Similar tasks have the same label. That is not so of the letters of multiple choice."""

    def labelled(self, trial: Trial, task: Task, shares: dict[str, float]) -> Trial:
        """The trial as it was, if its task may be asking for something other than a label."""
        reply, labels = trial.answer.strip(), self.labels | shares.keys()
        label, voted = stated_label(reply, labels, task), False
        if label is None and self._wants_a_label(task, reply):
            label = implied_label(reply, labels, task)
            if label is None and self.votes_tell:
                label, voted = next(iter(shares)), True
        if label is None:
            return trial
        said = None if label == reply else trial.answer
        return trial.replacing(answer=label, said=said, voted=voted, is_label=True)

    def _wants_a_label(self, task: Task, reply: str) -> bool:
        """The same texts can come back under another template, as to have letters written."""
        opening, ending = self.frame
        is_framed = task.prompt.startswith(opening) and task.prompt.endswith(ending)
        is_same_job = is_framed and self.has_system == bool(task.system)
        has_a_sign = self.has_system or opening or ending or is_short(reply)
        return bool((is_same_job and has_a_sign) or lists_in(task, self.labels))


def find_label_set(
    store: LessonStore, index: Index, system: str | None, floor: float
) -> LabelSet | None:
    """Of the references under the system message with this hash. None if they are not closed."""
    sample = store.sample(_SAMPLED, Random(0), "examples")
    sample = [example for example in sample if example.state != "retired"]
    sources = store.sources_of_examples([example.id for example in sample])
    rows = [
        (example, given[0])
        for example in sample
        if (given := [s for s in sources[example.id] if s.is_authority and s.system == system])
    ]
    labels = Counter(example.text for example, _ in rows)
    if not is_closed(labels, {e.text for e, s in rows if is_listed(e.text, s.instructions)}):
        return None
    # Threads that search at once share their requests.
    with ThreadPoolExecutor(_SEARCHES_AT_ONCE) as pool:
        guesses = list(pool.map(partial(_guesses, store, index, floor), rows[:_LEFT_OUT]))
    if not (likeliest := [outcomes[0] for outcomes in guesses if outcomes]):
        return None
    others = [outcome for outcomes in guesses for outcome in outcomes[1:]]
    errors = sum(not is_right for _, is_right in likeliest) / len(likeliest)
    return LabelSet(
        labels=frozenset(labels),
        calibration=Calibration.untrained(True).fitted(likeliest, others),
        has_system=system is not None,
        frame=frame_of([source.task for _, source in rows]),
        votes_tell=errors <= (1 - _LEAST_SKILL) * (1 - max(labels.values()) / len(rows)),
    )


def _guesses(
    store: LessonStore, index: Index, floor: float, row: tuple[Lesson, Source]
) -> list[Outcome]:
    """Leaves one row out: each label that its neighbours suggest, and whether it is the row's."""
    example, source = row
    task = Task(prompt=source.task, system=source.instructions)
    search = Search(store, index, task.prompt)
    if kept := store.vectors.kept("examples", f"{example.id}:{digest(source.task)}"):
        search.vectors[source.gist or source.task] = kept
    neighbours, _ = find_neighbours(search, task, floor)
    nearest = max((one.similarity for one in neighbours), default=0)
    return [
        (signals_of(share, nearest), guess == example.text)
        for guess, share in list(votes(voters(neighbours)).items())[:_GUESSES]
    ]
