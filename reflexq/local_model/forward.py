"""Runs one forward pass of a transformers model for many requests. Importing this loads torch.

The requests' new tokens are packed into one sequence, with no padding. Only attention needs to
know which request a token belongs to.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import prod
from mmap import mmap
from typing import Any

import torch
from transformers import AttentionInterface

from reflexq.local_model.kv_cache import Context, Piece, in_whole_pages


class BatchedModel:
    def __init__(self, model: Any) -> None:
        AttentionInterface.register("reflexq", _attention)
        model.set_attn_implementation("reflexq")
        self._model = model

    def forward(self, batch: Mapping[Context, Sequence[int]]) -> Any:
        """Adds the tokens to each context. Returns the next-token logits, a row for each."""
        for context, tokens in batch.items():
            context.extend(tokens)
        layout = _Layout({context: len(tokens) for context, tokens in batch.items()})
        with torch.inference_mode():
            return self._model(
                input_ids=torch.tensor([[token for tokens in batch.values() for token in tokens]]),
                position_ids=layout.positions[None],
                logits_to_keep=torch.tensor([rows[-1] for rows in layout.rows.values()]),
                use_cache=False,
                layout=layout,
            ).logits[0]


class _Layout:
    """Which rows of a pass belong to each request, and which attend to each piece of the cache."""

    def __init__(self, counts: Mapping[Context, int]) -> None:
        ends = zip(counts.items(), accumulate(counts.values()), strict=True)
        self.rows = {context: range(end - count, end) for (context, count), end in ends}
        self.positions = torch.cat(
            [torch.arange(-count, 0) + len(context.tokens) for context, count in counts.items()]
        )
        attending: defaultdict[tuple[Piece, int], list[int]] = defaultdict(list)
        for context, rows in self.rows.items():
            starts = accumulate((piece.length for piece in context.pieces), initial=0)
            for piece, start in zip(context.pieces, starts, strict=False):
                attending[piece, start] += rows
        self.pieces = [
            (piece, _index(rows), slice(start, start + piece.length))
            for (piece, start), rows in attending.items()
        ]

    def masked(self, window: int | None) -> Any:
        """For each token, the positions that come after it or are outside its sliding window."""
        distance = self.positions[:, None] - torch.arange(self.positions.max() + 1)
        return (distance < 0) | (distance >= (window or distance.shape[1]))


def _index(rows: list[int]) -> Any:
    """A slice if the rows are consecutive, since indexing by a slice copies nothing."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else torch.tensor(rows)


def _attention(
    module: Any, query: Any, key: Any, value: Any, mask: None, layout: _Layout, **given: Any
) -> tuple[Any, None]:
    """Attention that uses each piece of the cache in place, once for all the tokens that see it.

    The tensors come as 1 × heads × tokens × width. The result has tokens before heads.
    """
    layer, heads, states = module.layer_idx, key.shape[1], torch.cat([key, value])
    for context, rows in layout.rows.items():
        _store(context, layer, states[:, :, rows.start : rows.stop])
    # Key heads × tokens × the query heads that share one × width.
    queries = (query[0] * given["scaling"]).unflatten(0, (heads, -1)).transpose(1, 2)
    masked = layout.masked(given.get("sliding_window"))
    scores = torch.empty(*queries.shape[:3], masked.shape[1])
    for (block, length), rows, columns in layout.pieces:
        keys = block.layers[layer][0, :, :length]
        scores[:, rows, :, columns] = _matmul(queries[:, rows], keys.mT)
    weights = scores.masked_fill_(masked[:, None], -torch.inf).softmax(dim=3)
    output = torch.zeros(queries.shape)
    for (block, length), rows, columns in layout.pieces:
        values = block.layers[layer][1, :, :length]
        output[:, rows] += _matmul(weights[:, rows, :, columns], values)
    return output.transpose(0, 1).flatten(1, 2)[None], None


def _store(context: Context, layer: int, state: Any) -> None:
    block, (_, heads, count, width) = context.own, state.shape
    if layer not in block.layers:
        block.layers[layer] = _reserved(2, heads, in_whole_pages(block.limit), width)
    block.layers[layer][:, :, block.length - count : block.length] = state


def _reserved(*shape: int) -> Any:
    """A tensor that takes memory only where it is written, and gives it back when it is dropped.

    On the heap, these long-lived tensors leave gigabytes of gaps among those of a forward pass.
    """
    pages = mmap(-1, prod(shape) * torch.float32.itemsize)
    return torch.frombuffer(pages, dtype=torch.float32).view(shape)


def _matmul(grouped: Any, matrix: Any) -> Any:
    """Multiplies a group of query heads at once. Broadcasting would copy the matrix for each."""
    return torch.bmm(grouped.flatten(1, 2), matrix).unflatten(1, grouped.shape[1:3])
