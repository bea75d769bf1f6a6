"""Judges an answer without its reference: which label it is, and how likely it is to be right."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from reflexq.memory.calibration import Calibration, certainty_of, signals_of
from reflexq.memory.field_votes import field_support
from reflexq.memory.index.sync import Index
from reflexq.memory.label_sets import LabelSet, find_label_set
from reflexq.memory.labels import takes_a_label, voters, votes
from reflexq.memory.lesson import Neighbour
from reflexq.memory.store.lessons import LessonStore
from reflexq.pipelines.options import Options
from reflexq.pipelines.questions.choices import lettered
from reflexq.pipelines.records import Trial
from reflexq.pipelines.task import Task

Value = TypeVar("Value")

_FEWEST_OUTCOMES = 20
# A fit of labels takes hundreds of searches. Finding that there are none takes no search.
_REFIT_AT_GROWTH, _RETRY_AT_GROWTH, _REFIT_AFTER_SECONDS = 2, 1.4, 600
_MOST_CACHED = 256


class _Fit(NamedTuple):
    size: int
    at: float
    value: Any

    def is_stale(self, size: int) -> bool:
        growth = _RETRY_AT_GROWTH if self.value is None else _REFIT_AT_GROWTH
        is_alike = self.size / growth < size < self.size * growth
        return not is_alike or time.monotonic() > self.at + _REFIT_AFTER_SECONDS


_UNFITTED = _Fit(0, 0, None)


class Assessor:
    """Keeps what it has fitted for each namespace, for a while or until that has changed."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._fitted: dict[Hashable, _Fit] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def assessed(
        self,
        store: LessonStore,
        task: Task,
        options: Options,
        trial: Trial,
        neighbours: Sequence[Neighbour],
        logprob: float | None,
    ) -> Trial:
        """The trial with its confidence, and as a label if it is one. Raises `Unavailable`."""
        if trial.refused:
            return trial.replacing(doubtful=True)
        if not neighbours:
            is_unlike_the_rest = store.size("examples") >= _FEWEST_OUTCOMES
            return trial.replacing(doubtful=is_unlike_the_rest or None)
        floor = options.min_similarity
        known = None if options.output_schema else self._label_set(store, task, neighbours, floor)
        shares = votes(voters(neighbours) if known else neighbours)
        trial = known.labelled(trial, task, shares) if known else trial
        if not trial.is_label and (known or trial.cut_off):
            return trial.replacing(doubtful=True)
        nearest = max(one.similarity for one in neighbours)
        support = None if known else field_support(trial.answer, task.prompt, voters(neighbours))
        share = shares.get(trial.answer, 0) if support is None else support
        signals = signals_of(share, nearest, 0 if trial.voted else certainty_of(logprob))
        trial = trial.replacing(signals=signals)
        unfitted = None if support is None else Calibration.for_objects()
        calibration = self._calibration(store, options.model_of(trial), known, unfitted)
        if calibration is None:
            return trial
        confidence = calibration.confidence(signals)
        return trial.replacing(
            confidence=round(confidence, 3) if calibration.rows else None,
            doubtful=confidence < calibration.doubtful_below,
            calibrated_on=calibration.rows,
        )

    def _label_set(
        self, store: LessonStore, task: Task, neighbours: Sequence[Neighbour], floor: float
    ) -> LabelSet | None:
        """The closed set that the nearest reference belongs to."""
        if not (takes_a_label(task) and (nearest := voters(neighbours))):
            return None
        system = nearest[0].source.system
        known = self._cached(
            store,
            ("labels", system, floor),
            store.size("examples"),
            lambda: find_label_set(store, self._index, system, floor),
        )
        if not (known and task.choices):
            return known
        # Options are labels only if every task has the same ones. A letter alone tells nothing.
        options = frozenset(lettered(task.choices))
        return known._replace(labels=options) if known.labels <= options else None

    def _calibration(
        self, store: LessonStore, model: str, known: LabelSet | None, unfitted: Calibration | None
    ) -> Calibration | None:
        """The references alone calibrate a label. The model's checked answers then refine that."""
        record, is_label = store.track_record, known is not None
        if (count := record.count_outcomes(model, is_label)) < _FEWEST_OUTCOMES:
            return known.calibration if known else unfitted
        start = known.calibration if known else unfitted or Calibration.untrained(is_label)
        key = ("outcomes", model, *start.weights)
        fit = self._cached(
            store, key, count, lambda: start.fitted(record.outcomes(model, is_label))
        )
        # The checked answers may be only the doubtful ones, so they do not say what is doubtful.
        return fit._replace(doubtful_below=start.doubtful_below) if known else fit

    def _cached(
        self, store: LessonStore, name: Hashable, size: int, fit: Callable[[], Value]
    ) -> Value:
        """While one thread fits it again, which can take seconds, the rest use the last fit."""
        key, lock = (store.namespace, store.revision(), name), self._locks[store.namespace]
        last = self._fitted.get(key, _UNFITTED)
        if last.is_stale(size) and lock.acquire(blocking=last.value is None):
            try:
                if (last := self._fitted.get(key, _UNFITTED)).is_stale(size):
                    if len(self._fitted) >= _MOST_CACHED:
                        self._fitted.clear()
                    last = self._fitted[key] = _Fit(size, time.monotonic(), fit())
            finally:
                lock.release()
        return last.value  # type: ignore[no-any-return]
