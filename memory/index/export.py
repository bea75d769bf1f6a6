"""Makes an embedder's 8-bit copy: `python -m reflexq.memory.index.export SOURCE TARGET`.

The target is left empty for a model that is better run as it is: one that has a GPU, does not
export, or whose copy gives other vectors.
"""

import shutil
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from sentence_transformers import SentenceTransformer

from reflexq.memory.index.quantized import MODEL, TOKENIZER, QuantizedModel

_LEAST_COSINE = 0.98
_SAMPLES = [
    "Refund order 1042 IN FULL.",
    "  Which rivers run through the largest state?\n",
    "def add(a, b):\n    return a + b",
    "把这笔订单的金额换算成美分。",
    "A text that is cut short. " * 200,
]


class OneText(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any) -> Any:
        features = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return self.model(features)["sentence_embedding"]


def export(model: Any, folder: Path) -> None:
    expected = model.encode(_SAMPLES, normalize_embeddings=True)
    tokenizer = model.tokenizer.backend_tokenizer
    tokenizer.enable_truncation(model.max_seq_length)
    tokenizer.no_padding()
    tokenizer.save(str(folder / TOKENIZER))

    whole, ids = folder / "float.onnx", torch.tensor([tokenizer.encode(_SAMPLES[0]).ids])
    shapes: dict[str, Any] = {"input_names": ["ids"], "dynamic_axes": {"ids": {1: "tokens"}}}
    torch.onnx.export(OneText(model).eval(), (ids,), whole, dynamo=False, **shapes)
    quantize_dynamic(
        whole,
        folder / MODEL,
        op_types_to_quantize=["MatMul"],
        weight_type=QuantType.QInt8,
        per_channel=True,
        # Without VNNI, an x86 CPU saturates on weights that use all eight bits.
        reduce_range=True,
        # The token embeddings are then memory-mapped, so only those in use take memory.
        use_external_data_format=True,
    )
    whole.unlink()

    found = np.array(QuantizedModel(folder).encode(_SAMPLES))
    cosine = ((found * expected).sum(axis=1) / np.linalg.norm(found, axis=1)).min()
    if not cosine >= _LEAST_COSINE:
        raise ValueError(f"The copy's vectors have a cosine of {cosine:.3f} to the model's.")


def main(source: str, target: Path) -> None:
    model, draft = SentenceTransformer(source), target.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        if model.device.type != "cuda":
            export(model.to("cpu"), draft)
    except OSError:  # A full disk, say, is no fault of the model's.
        raise
    except Exception:
        traceback.print_exc()
        shutil.rmtree(draft)
        draft.mkdir()
    draft.rename(target)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
