"""Finds the unreviewed answers that a person's later corrections bear on."""

from collections.abc import Iterator
from typing import NamedTuple

from reflexq.backend import Backend
from reflexq.memory.examples import NEAREST
from reflexq.memory.lesson import example_ids, twin_id
from reflexq.memory.sentences import embeddable
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.vectors import Vector
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Trial
from reflexq.workers.ledger.batches.ledger import StoredTask
from reflexq.workers.ledger.batches.unreviewed import Unreviewed
from reflexq.workers.steps.corrections import teach_corrections

_PAGE = 256


class _Change(NamedTuple):
    """What a person last did to one task."""

    place: int
    """Among the batch's changes."""
    examples: frozenset[str]
    twin: str
    answer: str | None
    """None if they undid it."""
    is_confirmation: bool


def rows_to_answer_again(backend: Backend, batch: str) -> list[int]:
    """It embeds each unreviewed task once, and calls no model."""
    options = backend.ledger.options(batch)
    _require_examples(batch, options)
    teach_corrections(backend.redis)
    ended, edited = backend.ledger.last_changes(batch)
    queue = Unreviewed(backend.redis, batch)
    if not (edited and (rows := queue.rows(range(len(queue) or 1)))):
        return []
    backend.prepare(options)
    return sorted(_borne_on(backend, batch, rows, ended, edited))


def _borne_on(
    backend: Backend, batch: str, rows: list[int], ended: dict[int, int], edited: dict[int, int]
) -> Iterator[int]:
    import numpy as np  # Here, so that other commands start quickly.

    options = backend.ledger.options(batch)
    reviewed = list(_embedded(backend, batch, list(edited)))
    changes = [_change_of(one, edited[one.row], options) for one, _ in reviewed]
    theirs = np.array([vector for _, vector in reviewed])
    theirs /= np.linalg.norm(theirs, axis=1, keepdims=True)
    for one, vector in _embedded(backend, batch, rows):
        similarities = theirs @ vector / np.linalg.norm(vector)
        near = np.flatnonzero(similarities >= options.min_similarity)
        if _is_borne_on(one, ended.get(one.row), [(changes[at], similarities[at]) for at in near]):
            yield one.row


def _embedded(backend: Backend, batch: str, rows: list[int]) -> Iterator[tuple[StoredTask, Vector]]:
    store = LessonStore(backend.redis, backend.ledger.options(batch).namespace)
    for start in range(0, len(rows), _PAGE):
        page = backend.ledger.stored(batch, rows[start : start + _PAGE])
        texts = [embeddable(store.preambles.strip(one.task.prompt)) for one in page]
        yield from zip(page, backend.index.embedder_of(store).embed(texts), strict=True)


def _is_borne_on(
    stored: StoredTask, ended: int | None, nearby: list[tuple[_Change, float]]
) -> bool:
    """It was shown an example that has since changed, or has a new one among its nearest.

    One that agrees with its answer would change nothing, and a twin's is never shown to it.
    """
    if not (trial := stored.run.best):
        return False
    shown = {example for one in stored.run.trials for example in one.examples}
    bar, twin = _similarity_to_be_near(stored.run.trials[0]), twin_id(stored.task.prompt)

    def bears(change: _Change, similarity: float) -> bool:
        was_shown = not shown.isdisjoint(change.examples)
        if change.answer is None:
            return was_shown and (ended is None or change.place > ended)
        # A task at the gate has no ending to go by.
        is_later = not was_shown if ended is None else change.place > ended
        is_news = change.answer != trial.answer and (trial.is_label or not change.is_confirmation)
        is_near = similarity >= bar or (was_shown and not change.is_confirmation)
        return is_later and is_news and is_near and change.twin != twin

    return any(bears(*one) for one in nearby)


def _similarity_to_be_near(trial: Trial) -> float:
    """That of the last of its nearest examples."""
    reasons = (trial.why.get(example) for example in trial.examples)
    nearest = sorted((why.similarity or 0 for why in reasons if why), reverse=True)
    return nearest[NEAREST - 1] if len(nearest) >= NEAREST else -1


def _change_of(stored: StoredTask, place: int, options: Options) -> _Change:
    latest, task = stored.corrections.latest, options.completed(stored.task)
    return _Change(
        place=place,
        examples=frozenset(example_ids(task)),
        twin=twin_id(task.prompt),
        answer=latest.answer if latest else None,
        is_confirmation=bool(latest and latest.reviewed == "confirmed"),
    )


def _require_examples(batch: str, options: Options) -> None:
    if not (
        options.shares_lessons and options.searches and options.examples and options.max_examples
    ):
        raise InputError(
            f'Batch "{batch}" keeps no examples or is shown none, so its corrections cannot change '
            "another answer. Run its tasks as a new batch, with the default memory."
        )
