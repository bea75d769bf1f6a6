"""The vectors by which the index is searched, and by which its entries are found."""

import re
from collections.abc import Callable, Mapping, Sequence

from reflexq.memory.index.embedder import Embedder
from reflexq.memory.lesson import Source
from reflexq.memory.sentences import embeddable
from reflexq.memory.store.keys import IndexName
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.vectors import Vector

BLEND_SIMILARITY = 0.9
"""About the cosine of a lesson's blended vector to the very task that it came from."""

_NUMBER = re.compile(r"\s*\d+(?:[.,]\d+)*")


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
    return [known[text] for text in texts]


def _missing(
    embedder: Embedder, texts: Sequence[str], known: Mapping[str, Vector]
) -> dict[str, Vector]:
    new = [text for text in dict.fromkeys(texts) if text not in known]
    return dict(zip(new, embedder.embed(new), strict=True)) if new else {}


def vectors_of(
    embed: Callable[[Sequence[str]], list[Vector]],
    name: IndexName,
    entries: Mapping[str, tuple[str, Source]],
) -> dict[str, Vector]:
    """Each entry has a lesson's text and one of its sources."""
    import numpy as np  # Here, so that commands which embed nothing start quickly.

    recipes = [_recipe(name, text, source) for text, source in entries.values()]
    parts = np.array(embed([text for recipe in recipes for text, _ in recipe]))
    weights = np.array([[weight] for recipe in recipes for _, weight in recipe])
    parts *= weights / np.linalg.norm(parts, axis=1, keepdims=True)
    blends = parts.reshape(len(recipes), -1, parts.shape[1]).sum(1)
    return dict(zip(entries, blends.tolist(), strict=True))


def _recipe(name: IndexName, lesson: str, source: Source) -> list[tuple[str, float]]:
    """Texts and their weights. The blend was chosen with `benchmarks/recall.py --half tuning`."""
    if name == "failures":
        return [(embeddable(source.failure or source.task), 1)]
    task = embeddable(source.gist or source.task)
    if name == "examples":
        return [(task, 1)]
    # Any two tasks with numbers in them look somewhat alike, so numbers count for less. They still
    # count, since 404 is not 500. The lesson's words say which part of the task it is about.
    # They are the words that this task gave it, so that no edit changes where it is found.
    words = embeddable(source.wording or lesson)
    return [(task, 0.3), (_NUMBER.sub("", task), 0.7), (words, 0.4)]
