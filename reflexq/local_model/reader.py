"""Has a transformers model read many conversations in one pass. Importing this loads torch.

Their new tokens go through the weights side by side, with no padding. Only attention tells the
conversations apart.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from transformers import AttentionInterface

from reflexq.local_model.context import Context


class Reader:
    def __init__(self, model: Any) -> None:
        AttentionInterface.register("reflexq", _attention)
        model.set_attn_implementation("reflexq")
        self._model = model

    def read(self, batch: Mapping[Context, Sequence[int]]) -> Any:
        """Adds the tokens to each context. Returns a row of logits for what follows in each."""
        counts = {context: len(tokens) for context, tokens in batch.items()}
        positions = [len(one.tokens) + n for one, count in counts.items() for n in range(count)]
        for context, tokens in batch.items():
            context.extend(tokens)
        with torch.inference_mode():
            return self._model(
                input_ids=torch.tensor([[token for tokens in batch.values() for token in tokens]]),
                position_ids=torch.tensor([positions]),
                logits_to_keep=torch.tensor(list(accumulate(counts.values()))) - 1,
                use_cache=False,
                contexts=counts,
            ).logits[0]


def _attention(
    module: Any, query: Any, key: Any, value: Any, mask: None, **given: Any
) -> tuple[Any, None]:
    """The tensors are 1 × heads × tokens × width. The result has tokens before heads."""
    contexts: dict[Context, int] = given["contexts"]
    counts = list(contexts.values())
    queries = (query[0] * given["scaling"]).split(counts, dim=1)
    states = torch.cat([key, value]).split(counts, dim=2)
    outputs = []
    for context, own_query, state in zip(contexts, queries, states, strict=True):
        _store(context, module.layer_idx, state)
        pieces = [block.layers[module.layer_idx][:, :, :n] for block, n in context.pieces]
        outputs.append(_attend(own_query, pieces, given.get("sliding_window")))
    return torch.cat(outputs, dim=1).transpose(0, 1)[None], None


def _store(context: Context, layer: int, state: Any) -> None:
    block, (_, heads, count, width) = context.own, state.shape
    if layer not in block.layers:
        block.layers[layer] = torch.empty(2, heads, block.capacity, width)
    block.layers[layer][:, :, block.length - count : block.length] = state


def _attend(query: Any, pieces: list[Any], window: int | None) -> Any:
    """The pieces are read where they lie: joining them would copy the whole past at each step."""
    count, width = query.shape[1:]
    grouped = query.reshape(pieces[0].shape[1], -1, width)
    scores = torch.cat([grouped @ piece[0].mT for piece in pieces], dim=2)
    if count > 1 or window:
        places = torch.arange(scores.shape[2])
        distance = places[-count:, None] - places
        unseen = (distance < 0) | (distance >= (window or len(places)))
        scores.view(-1, count, len(places)).masked_fill_(unseen, -torch.inf)
    weights = scores.softmax(dim=2).split([piece.shape[2] for piece in pieces], dim=2)
    parts = [weight @ piece[1] for weight, piece in zip(weights, pieces, strict=True)]
    return sum(parts[1:], parts[0]).view(query.shape)
