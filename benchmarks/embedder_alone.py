"""The embedder's own rate, which is the limit of every figure with shared memory."""

import time

from reflexq.memory.index.embedder import Embedder
from reflexq.memory.sentences import embeddable
from reflexq.workers.settings.environment import load_settings


def texts_a_second(texts: list[str]) -> float:
    """On every core, once it has loaded. Ask only when nothing else is running."""
    embedder, distinct = Embedder(load_settings().embedder), list(set(map(embeddable, texts)))
    embedder.embed(["These two texts", "load the model."])
    began = time.monotonic()
    embedder.embed(distinct)
    return len(distinct) / (time.monotonic() - began)
