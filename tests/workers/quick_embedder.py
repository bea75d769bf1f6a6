"""A plugin that embeds by counting words. Loading the real model can outlast a short lease."""

import zlib

import numpy as np

from reflexq.memory.index.embedder import Embedder


def count_words(embedder, texts):
    vectors = np.ones((len(texts), 32))
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.split():
            vector[zlib.crc32(word.encode()) % len(vector)] += 10
    return vectors.tolist()


Embedder.embed = count_words
