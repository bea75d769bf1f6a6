"""Reads the reply of an OpenAI-compatible embeddings endpoint."""

from math import isfinite
from typing import Any


def vectors_in(document: Any, count: int) -> list[list[float]] | None:
    """In the order of the texts. None unless each has one, and they are all usable and alike."""
    try:
        # Gemini leaves out an index of 0.
        rows = sorted(document["data"], key=lambda row: row.get("index") or 0)
        vectors = [[value + 0.0 for value in row["embedding"]] for row in rows]
    except (LookupError, TypeError, AttributeError, OverflowError):
        return None
    are_alike = len(vectors) == count and len(set(map(len, vectors))) == 1
    return vectors if are_alike and all(any(v) and isfinite(sum(v)) for v in vectors) else None
