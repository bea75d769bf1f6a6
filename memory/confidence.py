"""Judges an answer without its reference: which label it is, and how likely it is to be right."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from random import Random
from typing import Any, NamedTuple, TypeVar

from reflexq.memory.calibration import Calibration, signals_of
from reflexq.memory.examples import find_neighbours
from reflexq.memory.index.search import Search
from reflexq.memory.index.sync import Index
from reflexq.memory.labels import is_closed, is_new_label, label_in, takes_a_label, votes
from reflexq.memory.lesson import Neighbour, Source
from reflexq.memory.sentences import embeddable
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.track_record import Outcome
from reflexq.pipelines.records import Trial
from reflexq.pipelines.task import Task

Value = TypeVar("Value")

_SAMPLED, _LEFT_OUT = 2000, 200
_FEWEST_OUTCOMES = 20
_REFIT_AT_GROWTH, _REFIT_AFTER_SECONDS = 1.4, 600
_MOST_CACHED = 256


class LabelSet(NamedTuple):
    labels: frozenset[str]
    calibration: Calibration


class Assessor:
    """Keeps what it has fitted for each namespace, until that has grown or a while has passed."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._fitted: dict[Hashable, tuple[int, float, Any]] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def label_set(
        self, store: LessonStore, task: Task, neighbours: Sequence[Neighbour], floor: float
    ) -> LabelSet | None:
        """The closed set that the nearest reference belongs to. Raises `Unavailable`."""
        if not (takes_a_label(task) and (voters := _voters(neighbours))):
            return None
        system = voters[0].source.system
        return self._cached(
            store,
            ("labels", system, floor),
            store.size("examples"),
            lambda: _label_set(store, self._index, system, floor),
        )

    def assessed(
        self,
        store: LessonStore,
        task: Task,
        trial: Trial,
        neighbours: Sequence[Neighbour],
        known: LabelSet | None,
        model: str,
        logprob: float | None,
    ) -> Trial:
        if trial.refused or not neighbours:
            has_ground = store.size("examples") >= _FEWEST_OUTCOMES
            return trial.replacing(doubtful=True) if has_ground or trial.refused else trial
        shares = votes(_voters(neighbours) if known else neighbours)
        if known:
            trial, is_the_models = _as_label(trial, task, known.labels | shares.keys(), shares)
            logprob = logprob if is_the_models else None
        nearest = max(one.similarity for one in neighbours)
        trial = trial.replacing(signals=signals_of(shares.get(trial.answer, 0), nearest, logprob))
        if (calibration := self._calibration(store, model, known)) is None:
            return trial
        confidence = calibration.confidence(trial.signals)
        return trial.replacing(
            confidence=round(confidence, 3),
            doubtful=confidence < calibration.doubtful_below,
            calibrated_on=calibration.rows,
        )

    def _calibration(
        self, store: LessonStore, model: str, known: LabelSet | None
    ) -> Calibration | None:
        """The references alone calibrate a label. The model's checked answers then refine that."""
        record, is_label = store.track_record, known is not None
        if (count := record.count_outcomes(model, is_label)) < _FEWEST_OUTCOMES:
            return known.calibration if known else None
        start = known.calibration if known else Calibration.untrained(is_label)
        key = ("outcomes", model, *start.weights)
        return self._cached(
            store, key, count, lambda: start.fitted(record.outcomes(model, is_label))
        )

    def _cached(
        self, store: LessonStore, name: Hashable, size: int, fit: Callable[[], Value]
    ) -> Value:
        key, now = (store.namespace, name), time.monotonic()
        with self._locks[store.namespace]:
            then, when, value = self._fitted.get(key, (0, 0.0, None))
            is_stale = size != then and now > when + _REFIT_AFTER_SECONDS
            if is_stale or not then / _REFIT_AT_GROWTH < size < then * _REFIT_AT_GROWTH:
                if len(self._fitted) >= _MOST_CACHED:
                    self._fitted.clear()
                value = fit()
                self._fitted[key] = size, now, value
        return value  # type: ignore[no-any-return]


def _voters(neighbours: Sequence[Neighbour]) -> list[Neighbour]:
    return [one for one in neighbours if one.source.is_authority]


def _as_label(
    trial: Trial, task: Task, labels: frozenset[str], shares: dict[str, float]
) -> tuple[Trial, bool]:
    """Also says whether the model gave the label. If it gave none, the neighbours' is taken."""
    reply = trial.answer.strip()
    given = label_in(reply, labels, task) or (reply if is_new_label(reply, labels, task) else None)
    label = given or next(iter(shares))
    said = None if label == reply else trial.answer
    return trial.replacing(answer=label, said=said, is_label=True), given is not None


def _label_set(
    store: LessonStore, index: Index, system: str | None, floor: float
) -> LabelSet | None:
    """Of the references that were given under this system message."""
    sample = store.sample(_SAMPLED, Random(0), "examples")
    sources = store.sources_of_examples([example.id for example in sample])
    rows = [
        (example.text, given[0])
        for example in sample
        if (given := [s for s in sources[example.id] if s.is_authority and s.system == system])
    ]
    if not is_closed(labels := Counter(label for label, _ in rows)):
        return None
    # Together, which is quicker than one by one as they are searched for.
    index.embedder.embed([embeddable(s.gist or s.task) for _, s in rows[:_LEFT_OUT]])
    guesses = [_guesses(store, index, *row, floor) for row in rows[:_LEFT_OUT]]
    if not (likeliest := [outcomes[0] for outcomes in guesses if outcomes]):
        return None
    others = [outcome for outcomes in guesses for outcome in outcomes[1:]]
    return LabelSet(frozenset(labels), Calibration.untrained(True).fitted(likeliest, others))


def _guesses(
    store: LessonStore, index: Index, label: str, source: Source, floor: float
) -> list[Outcome]:
    """Leaves one row out: each label that its neighbours suggest, and whether it is the row's."""
    task = Task(prompt=source.task, system=source.instructions)
    neighbours, _ = find_neighbours(Search(store, index, task.prompt), task, floor)
    nearest = max((one.similarity for one in neighbours), default=0)
    return [
        (signals_of(share, nearest, None), guess == label)
        for guess, share in list(votes(_voters(neighbours)).items())[:4]
    ]
