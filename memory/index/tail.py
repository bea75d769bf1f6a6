"""An index's newest entries, which a process searches itself until they are worth a write.

Chroma writes a whole collection at each addition, so one entry costs nearly as much as hundreds.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from reflexq.memory.index.chroma import Neighbour
from reflexq.memory.store.index_log import MOST_TO_EMBED
from reflexq.memory.store.vectors import Vector

_ENTRIES_FOR_EACH = 32


def worth_a_write(size: int) -> int:
    """How many entries are, for an index of this size. A full page of the log always is."""
    return min(MOST_TO_EMBED, size // _ENTRIES_FOR_EACH)


class Tail:
    """Never changed, so threads can search it while the next is made."""

    def __init__(self, vectors: Mapping[str, Any] = {}) -> None:
        import numpy as np  # Here, so that commands which search nothing start quickly.

        self.vectors: dict[str, Any] = {id: np.asarray(v, np.float32) for id, v in vectors.items()}

    def merged(
        self, found: list[Neighbour], vector: Vector, count: int, among: list[str] | None
    ) -> list[Neighbour]:
        """The nearest, of what Chroma found and of these."""
        if not self.vectors:
            return found
        import numpy as np

        # Not by `@`, whose threads would go on spinning.
        cosines = np.einsum("ij,j", self._directions, vector) / np.linalg.norm(vector)
        ours = zip(self.vectors, cosines.tolist(), strict=True)
        both = dict(found) | {id: cosine for id, cosine in ours if among is None or id in among}
        return [Neighbour(*one) for one in sorted(both.items(), key=lambda one: -one[1])[:count]]

    @cached_property
    def _directions(self) -> Any:
        import numpy as np

        rows = np.array(list(self.vectors.values()), float)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)
