"""Evens out a model's activations so that they survive rounding to 8 bits. Loads torch.

CTranslate2 rounds each token's activations with one scale, so a few loud channels leave the rest
almost no precision. Dividing a channel in the norm that emits it, and multiplying it in the
weights that read it, changes nothing else. This is SmoothQuant (arXiv:2211.10438).
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# These share Llama's layout, in which a norm's weight is a plain factor.
_MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
# The loud channels are much the same for any text.
_SAMPLE = [
    {"role": "user", "content": "Sort 3, 10 and 2 in Python, then say why it works."},
    {
        "role": "assistant",
        "content": "```python\nprint(sorted([3, 10, 2]))\n```\nIt returns a new list. 从小到大。",
    },
]


def smooth(model: Any, tokenizer: Any) -> None:
    """Changes the model in place. One of another layout is left as it is."""
    if model.config.model_type not in _MODEL_TYPES:
        return
    readers = dict(_norms_and_readers(model))
    for norm, loudness in _loudness(model, tokenizer, list(readers)).items():
        weights = [linear.weight for linear in readers[norm]]
        strength = torch.stack([weight.abs().amax(dim=0) for weight in weights]).amax(dim=0)
        balance = (loudness.clamp(min=1e-4) / strength.float().clamp(min=1e-4)).sqrt()
        # Powers of two leave 16-bit weights exact.
        factor = balance.log2().round().exp2().to(norm.weight.dtype)
        norm.weight.div_(factor)
        for weight in weights:
            weight.mul_(factor)


def _norms_and_readers(model: Any) -> Iterator[tuple[Any, list[Any]]]:
    for layer in model.model.layers:
        attention = layer.self_attn
        yield layer.input_layernorm, [attention.q_proj, attention.k_proj, attention.v_proj]
        yield layer.post_attention_layernorm, [layer.mlp.gate_proj, layer.mlp.up_proj]


def _loudness(model: Any, tokenizer: Any, norms: list[Any]) -> dict[Any, Any]:
    """The largest value that each channel of each norm gives for the sample."""
    loudness = {}

    def record(norm: Any, inputs: Any, output: Any) -> None:
        loudness[norm] = output[0].abs().amax(dim=0).float()

    hooks = [norm.register_forward_hook(record) for norm in norms]
    with _WideProducts():
        model.model(tokenizer.apply_chat_template(_SAMPLE, return_tensors="pt")["input_ids"])
    for hook in hooks:
        hook.remove()
    return loudness


class _WideProducts(TorchFunctionMode):  # type: ignore[misc]
    """Most CPUs multiply 16-bit floats slowly, and the whole model in 32 bits may not fit."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not torch.nn.functional.linear:
            return function(*args, **(kwargs or {}))
        return function(*(arg if arg is None else arg.float() for arg in args)).to(args[0].dtype)
