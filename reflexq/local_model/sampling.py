"""Draws a reply's next token."""

from dataclasses import dataclass
from random import Random
from typing import Any


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_p: float
    random: Random
    is_seeded: bool

    def draw(self, logits: Any) -> int:
        chances, tokens = (logits / self.temperature).softmax(dim=0).sort(descending=True)
        so_far = chances.cumsum(dim=0)
        nucleus = so_far[so_far - chances < self.top_p]
        return int(tokens[(nucleus < self.random.random() * nucleus[-1]).sum()])
