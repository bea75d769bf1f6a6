"""What the model remembers of one conversation, and how conversations share a common start."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

# Each token keeps 0.4 MB in the default model.
MAX_CACHED_TOKENS = 4096
# Tokens are borrowed in multiples of this, so that contexts tend to hold the very same pieces.
_GRAIN = 8


@dataclass(eq=False)
class Block:
    """Keys and values for a stretch of tokens. It only grows, so others can read its start."""

    capacity: int
    length: int = 0
    layers: dict[int, Any] = field(default_factory=dict)


class Piece(NamedTuple):
    block: Block
    length: int


class Context:
    """The tokens read so far: pieces of other contexts' blocks, and then a block of its own."""

    def __init__(self, tokens: Sequence[int], borrowed: list[Piece], capacity: int) -> None:
        self.tokens = list(tokens)
        self.borrowed = borrowed
        self.own = Block(capacity - len(tokens))

    @property
    def pieces(self) -> list[Piece]:
        return [*self.borrowed, Piece(self.own, self.own.length)]

    def extend(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        self.own.length += len(tokens)


class PrefixCache:
    def __init__(self) -> None:
        self._ended: list[Context] = []

    def open(self, prompt: Sequence[int], capacity: int, running: Iterable[Context]) -> Context:
        """A context that has already read as much of the prompt as any other has.

        The last token is always left, since reading it is what gives the first of the reply.
        """
        start = list(prompt[:-1])
        shared = {
            other: sum(takewhile(bool, map(eq, other.tokens, start)))
            for other in (*self._ended, *running)
        }
        lender = max(shared, key=shared.__getitem__, default=None)
        borrowed = _first(lender.pieces, shared[lender] // _GRAIN * _GRAIN) if lender else []
        return Context(start[: sum(piece.length for piece in borrowed)], borrowed, capacity)

    def keep(self, context: Context) -> None:
        self._ended.append(context)
        while self.size > MAX_CACHED_TOKENS:
            del self._ended[0]

    @property
    def size(self) -> int:
        """In tokens. A block stays whole for as long as any piece of it is borrowed."""
        blocks = {piece.block for context in self._ended for piece in context.pieces}
        return sum(block.length for block in blocks)


def _first(pieces: list[Piece], tokens: int) -> list[Piece]:
    taken = []
    for block, length in pieces:
        if tokens <= 0:
            break
        taken.append(Piece(block, min(length, tokens)))
        tokens -= length
    return taken
