"""Has a transformers model read many conversations in one pass. Importing this loads torch.

Their new tokens go through the weights side by side, with no padding. Only attention tells the
conversations apart.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from transformers import AttentionInterface

from reflexq.local_model.context import Context, Piece


class Reader:
    def __init__(self, model: Any) -> None:
        AttentionInterface.register("reflexq", _attention)
        model.set_attn_implementation("reflexq")
        self._model = model

    def read(self, batch: Mapping[Context, Sequence[int]]) -> Any:
        """Adds the tokens to each context. Returns a row of logits for what follows in each."""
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
    """Whose each of a pass's tokens is, and which of them look at each piece of the past."""

    def __init__(self, counts: Mapping[Context, int]) -> None:
        ends = zip(counts.items(), accumulate(counts.values()), strict=True)
        self.rows = {context: range(end - count, end) for (context, count), end in ends}
        self.positions = torch.cat(
            [torch.arange(-count, 0) + len(context.tokens) for context, count in counts.items()]
        )
        lookers: defaultdict[tuple[Piece, int], list[int]] = defaultdict(list)
        for context, rows in self.rows.items():
            starts = accumulate((piece.length for piece in context.pieces), initial=0)
            for piece, start in zip(context.pieces, starts, strict=False):
                lookers[piece, start] += rows
        self.looks = [
            (piece, _index(rows), slice(start, start + piece.length))
            for (piece, start), rows in lookers.items()
        ]

    def unseen(self, window: int | None) -> Any:
        """For each token, the positions that lie after it or have left its window."""
        distance = self.positions[:, None] - torch.arange(self.positions.max() + 1)
        return (distance < 0) | (distance >= (window or distance.shape[1]))


def _index(rows: list[int]) -> Any:
    """A slice where it can be, since that copies nothing."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else torch.tensor(rows)


def _attention(
    module: Any, query: Any, key: Any, value: Any, mask: None, layout: _Layout, **given: Any
) -> tuple[Any, None]:
    """Each piece is read where it lies, and once for all the tokens that look at it.

    The tensors come as 1 × heads × tokens × width. The result has tokens before heads.
    """
    layer, heads, states = module.layer_idx, key.shape[1], torch.cat([key, value])
    for context, rows in layout.rows.items():
        _store(context, layer, states[:, :, rows.start : rows.stop])
    # Key heads × tokens × the query heads that share one × width.
    queries = (query[0] * given["scaling"]).unflatten(0, (heads, -1)).transpose(1, 2)
    unseen = layout.unseen(given.get("sliding_window"))
    scores = torch.empty(*queries.shape[:3], unseen.shape[1])
    for (block, length), who, places in layout.looks:
        scores[:, who, :, places] = _times(queries[:, who], block.layers[layer][0, :, :length].mT)
    weights = scores.masked_fill_(unseen[:, None], -torch.inf).softmax(dim=3)
    output = torch.zeros(queries.shape)
    for (block, length), who, places in layout.looks:
        output[:, who] += _times(weights[:, who, :, places], block.layers[layer][1, :, :length])
    return output.transpose(0, 1).flatten(1, 2)[None], None


def _store(context: Context, layer: int, state: Any) -> None:
    block, (_, heads, count, width) = context.own, state.shape
    if layer not in block.layers:
        block.layers[layer] = torch.empty(2, heads, block.capacity, width)
    block.layers[layer][:, :, block.length - count : block.length] = state


def _times(grouped: Any, matrix: Any) -> Any:
    """Broadcasting would copy the matrix for each query head."""
    return torch.bmm(grouped.flatten(1, 2), matrix).unflatten(1, grouped.shape[1:3])
