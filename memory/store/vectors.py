"""The vectors that Redis holds so that no text is embedded twice. Any of them may be missing.

An entry's vector is *kept* for as long as the entry, to refill a lost index. The vectors of running
tasks are *recent*: whichever worker has a task's next step, or indexes its example, finds them.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence

from reflexq.memory.lesson import digest
from reflexq.memory.store.eviction import DEFAULT_CAPACITY
from reflexq.memory.store.keys import Condition, IndexName, Keyspace

Vector = list[float]

_MOST_RECENT, _RECENT_SECONDS = 4096, 600
# A kept vector takes half the room of a float's, and its cosines are within about 0.00001.
_KEPT, _EXACT = "<i2", "<f4"


class Vectors:
    def __init__(self, keyspace: Keyspace, fence: Sequence[Condition]) -> None:
        self._redis, self._key, self._run = keyspace.redis, keyspace.key, keyspace.run
        self._fence = fence

    def keep(
        self, name: IndexName, vectors: Mapping[str, Vector], position: int, embedder: str
    ) -> None:
        """`position` is how far the log had been read. The first embedder is the namespace's."""
        pairs = (part for entry, vector in vectors.items() for part in (entry, _rounded(vector)))
        self._run("vectors_keep", name, position, embedder, DEFAULT_CAPACITY, *pairs)

    def kept(self, name: IndexName, entry: str) -> Vector | None:
        stored = self._redis.hget(self._key("vectors", name), entry)
        return kept_vector(stored) if stored else None

    def recent(self, embedder: str, texts: Sequence[str]) -> dict[str, Vector]:
        names = [digest(embedder + text) for text in texts]
        stored = zip(texts, self._redis.hmget(self._key("recent"), names), strict=True)
        return {text: _unpacked(one, _EXACT) for text, one in stored if one}

    def add_recent(self, embedder: str, vectors: Mapping[str, Vector]) -> None:
        """Only a batch's steps add any, so that its deletion can be sure to remove them."""
        if self._fence:
            named = ((digest(embedder + text), _packed(v, _EXACT)) for text, v in vectors.items())
            bounds, pairs = (_MOST_RECENT, _RECENT_SECONDS), (part for one in named for part in one)
            self._run("vectors_add_recent", json.dumps(self._fence), *bounds, *pairs)

    def drop_recent(self) -> None:
        self._redis.unlink(self._key("recent"), self._key("recent", "order"))


def kept_vector(stored: str) -> Vector:
    return _unpacked(stored, _KEPT)


def _rounded(vector: Vector) -> str:
    """Scaled to fill 16 bits, which changes no cosine."""
    import numpy as np  # Here, so that commands which embed nothing start quickly.

    values = np.array(vector)
    return _packed(np.rint(values * 32767 / (np.abs(values).max() or 1)).tolist(), _KEPT)


def _packed(vector: Vector, kind: str) -> str:
    import numpy as np

    return b64encode(np.array(vector, kind).tobytes()).decode()


def _unpacked(stored: str, kind: str) -> Vector:
    import numpy as np

    vector: Vector = np.frombuffer(b64decode(stored), kind).astype(float).tolist()
    return vector
