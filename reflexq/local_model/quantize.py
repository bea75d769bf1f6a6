"""Writes 8-bit weights that are safe on every CPU. Importing this loads torch.

Without VNNI, an x86 CPU multiplies unsigned 8-bit activations by the weights and adds each two
neighbouring products in 16 bits, saturating. Weights that use the whole 8-bit range, as
CTranslate2's own do, overflow that sum just where a model's few huge activations arise, and
SmolLM2-1.7B then answers any chat with one word repeated.
"""

from pathlib import Path
from typing import Any

import torch
from ctranslate2.converters import TransformersConverter
from ctranslate2.specs.model_spec import visit_spec
from transformers import AutoTokenizer

from reflexq.local_model.smooth import smooth


class _Converter(TransformersConverter):  # type: ignore[misc]
    def load_model(self, model_class: Any, path: str, **options: Any) -> Any:
        model = super().load_model(model_class, path, **options)
        smooth(model, AutoTokenizer.from_pretrained(path, trust_remote_code=False))
        return model


def write_weights(original: Path, folder: Path) -> None:
    with torch.no_grad():
        # `convert` has no way in between reading the weights and rounding them.
        spec = _Converter(str(original), trust_remote_code=False)._load()
        visit_spec(spec, _convert_variable)
    spec.validate()
    spec.optimize()
    spec.save(str(folder))


def quantize(weight: Any) -> tuple[Any, Any]:
    """Integers and each row's scale, such that no pair of neighbours sums to more than 128."""
    weight = weight.to(torch.float32, copy=True)
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    largest = torch.maximum(weight.abs().amax(dim=1), pairs.abs_().amax(dim=1))
    scale = 127 / largest.clamp(min=1e-12)
    return weight.mul_(scale[:, None]).round_().to(torch.int8), scale


def _convert_variable(layer: Any, path: str, value: Any) -> None:
    name = path.rpartition("/")[2]
    if not (torch.is_tensor(value) and value.is_floating_point()):
        return
    if name == "weight" and hasattr(layer, "weight_scale") and value.ndim == 2:
        layer.weight, layer.weight_scale = quantize(value)
    elif name != "weight_scale":
        setattr(layer, name, value.float())
