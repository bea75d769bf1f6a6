"""The attention keys and values of each request, and the cache that shares common prefixes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from math import ceil
from operator import eq
from typing import Any, NamedTuple

# The keys and values of one token take 0.4 MB in the default model.
MAX_CACHED_TOKENS = 4096
# A shared prefix is rounded down to a multiple of this many tokens. Requests then tend to share
# identical pieces, and attention handles such a piece once for all of them.
_SHARE_UNIT = 8
# One head's keys for this many tokens fill a page of memory, in the default model.
_TOKENS_A_PAGE = 16


def in_whole_pages(tokens: int) -> int:
    return ceil(tokens / _TOKENS_A_PAGE) * _TOKENS_A_PAGE


@dataclass(eq=False)
class Block:
    """Keys and values for a stretch of tokens. It only grows, so its prefix can be shared."""

    limit: int
    """The most tokens that it may reach. Most replies end long before that."""
    length: int = 0
    layers: dict[int, Any] = field(default_factory=dict)


class Piece(NamedTuple):
    """The first `length` tokens of a block."""

    block: Block
    length: int


class Context:
    """One request's tokens so far: a prefix borrowed from other requests, then its own block."""

    def __init__(self, tokens: Sequence[int], borrowed: list[Piece], limit: int) -> None:
        self.tokens = list(tokens)
        self.borrowed = borrowed
        self.own = Block(limit - len(tokens))

    @property
    def pieces(self) -> list[Piece]:
        return [*self.borrowed, Piece(self.own, self.own.length)]

    def extend(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        self.own.length += len(tokens)


class PrefixCache:
    def __init__(self) -> None:
        self._ended: list[Context] = []

    def open(self, prompt: Sequence[int], limit: int, running: Iterable[Context]) -> Context:
        """A context that starts with the longest prefix of the prompt that is already computed.

        The prompt's last token is never borrowed, since its logits give the reply's first token.
        """
        start = list(prompt[:-1])
        shared = {
            other: sum(takewhile(bool, map(eq, other.tokens, start)))
            for other in (*self._ended, *running)
        }
        lender = max(shared, key=shared.__getitem__, default=None)
        length = shared[lender] // _SHARE_UNIT * _SHARE_UNIT if lender else 0
        borrowed = _prefix(lender.pieces, length) if lender else []
        return Context(start[:length], borrowed, limit)

    def keep(self, context: Context) -> None:
        self._ended.append(context)
        while self.size > MAX_CACHED_TOKENS:
            del self._ended[0]

    @property
    def size(self) -> int:
        """In tokens. A block stays whole for as long as any piece of it is borrowed."""
        return _size_of(_blocks_of(self._ended))

    def size_beyond(self, running: Collection[Context]) -> int:
        """The most tokens that these can hold besides the cache's, which may drop what it lent."""
        own = {context.own for context in running}
        dropped = _blocks_of(running) - own - _blocks_of(self._ended)
        return sum(block.limit for block in own) + _size_of(dropped)


def _blocks_of(contexts: Iterable[Context]) -> set[Block]:
    return {piece.block for context in contexts for piece in context.pieces}


def _size_of(blocks: Iterable[Block]) -> int:
    return sum(in_whole_pages(block.length) for block in blocks)


def _prefix(pieces: list[Piece], tokens: int) -> list[Piece]:
    taken = []
    for block, length in pieces:
        if tokens <= 0:
            break
        taken.append(Piece(block, min(length, tokens)))
        tokens -= length
    return taken
