"""The vectors by which the index is searched, and by which its entries are found."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reflexq.memory.index.embedder import OTHER_SIZE, Embedder
from reflexq.memory.lesson import Source
from reflexq.memory.sentences import embeddable
from reflexq.memory.store.keys import IndexName
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.vectors import Vector
from reflexq.pipelines.errors import Blocked

Embed = Callable[[Sequence[str]], list[Vector]]

BLEND_SIMILARITY = 0.9
"""About the cosine of a lesson's blended vector to the very task that it came from."""

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
# These were chosen with `benchmarks/recall.py --half tuning`.
_NUMBERS_REMOVED, _WORDS_ADDED = 0.7, 0.4


def search_vectors(embedder: Embedder, store: LessonStore, texts: Sequence[str]) -> list[Vector]:
    """For tasks or failures, which any worker may search by again, or index."""
    texts = list(map(embeddable, texts))
    known = store.vectors.recent(embedder.name, texts)
    if made := _missing(embedder, texts, known):
        store.vectors.add_recent(embedder.name, made)
    return [known.get(text) or made[text] for text in texts]


def embed_once(embedder: Embedder, store: LessonStore, texts: Sequence[str]) -> list[Vector]:
    """Embeds only what no worker has lately searched by."""
    known = store.vectors.recent(embedder.name, texts)
    known |= _missing(embedder, texts, known)
    if len(set(map(len, known.values()))) > 1:
        raise Blocked(OTHER_SIZE)
    return [known[text] for text in texts]


def _missing(
    embedder: Embedder, texts: Sequence[str], known: Mapping[str, Vector]
) -> dict[str, Vector]:
    new = [text for text in dict.fromkeys(texts) if text not in known]
    return dict(zip(new, embedder.embed(new), strict=True)) if new else {}


def vectors_of(
    embed: Embed, name: IndexName, entries: Mapping[str, tuple[str, Source]]
) -> dict[str, Vector]:
    """Each entry has a lesson's text and one of its sources."""
    sources = [source for _, source in entries.values()]
    if name == "failures":
        made = embed([embeddable(source.failure or source.task) for source in sources])
    else:
        tasks = [embeddable(source.gist or source.task) for source in sources]
        # The words that this task gave the lesson, so that no edit changes where it is found.
        words = (embeddable(source.wording or text) for text, source in entries.values())
        made = _blends(embed, tasks, list(words)) if name == "tasks" else embed(tasks)
    return dict(zip(entries, made, strict=True))


def _blends(embed: Embed, tasks: list[str], lessons: list[str]) -> list[Vector]:
    """Each task's own vector, moved away from its numbers and towards its lesson.

    Any two tasks with numbers in them look somewhat alike, so numbers count for less. They still
    count, since 404 is not 500. The lesson's words say which part of the task it is about.
    """
    import numpy as np  # Here, so that commands which embed nothing start quickly.

    def unit(vector: Any) -> Any:
        return np.array(vector) / np.linalg.norm(vector)

    numbers = [" ".join(_NUMBER.findall(task)) for task in tasks]
    texts = [*tasks, *lessons, *filter(None, numbers)]
    of = dict(zip(texts, map(unit, embed(texts)), strict=True))

    def blend(task: str, numbers: str, lesson: str) -> Vector:
        in_numbers = max(0, of[task] @ of[numbers]) * of[numbers] if numbers else 0
        vector = unit(of[task] - _NUMBERS_REMOVED * in_numbers) + _WORDS_ADDED * of[lesson]
        return list(vector.tolist())

    return list(map(blend, tasks, numbers, lessons))
