import json
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import constants
from sentence_transformers import SentenceTransformer

from reflexq.memory.index import embedder
from reflexq.memory.index.embedder import (
    DEFAULT_EMBEDDER,
    Embedder,
    cached_embedder,
    fetch_embedder,
)
from reflexq.memory.index.quantized import quantized_copy_of

pytestmark = pytest.mark.slow

TEXTS = ["Charge the card twelve dollars.", "哪条河最长？", "SELECT name FROM city", "word " * 500]


def cosines(ours, theirs):
    ours, theirs = (np.array(v) / np.linalg.norm(v, axis=1, keepdims=True) for v in (ours, theirs))
    return (ours * theirs).sum(axis=1)


def test_the_quantized_copy_and_the_fallback_both_give_the_model_s_vectors(monkeypatch):
    folder = fetch_embedder(DEFAULT_EMBEDDER)
    expected = SentenceTransformer(str(folder)).encode(TEXTS)
    assert quantized_copy_of(folder)
    assert cosines(Embedder(DEFAULT_EMBEDDER).embed(TEXTS), expected).min() > 0.98

    monkeypatch.setattr(embedder, "quantized_copy_of", lambda folder: None)
    assert cosines(Embedder(DEFAULT_EMBEDDER).embed(TEXTS), expected).min() > 0.9999


def test_a_text_s_vector_does_not_depend_on_its_company():
    [alone] = Embedder(DEFAULT_EMBEDDER).embed(TEXTS[:1])
    assert Embedder(DEFAULT_EMBEDDER).embed(TEXTS)[0] == alone


def test_it_embeds_in_a_program_that_has_given_onnx_runtime_a_global_pool_of_threads():
    program = f"""
import onnxruntime
from reflexq.memory.index.embedder import DEFAULT_EMBEDDER, Embedder
onnxruntime.set_global_thread_pool_sizes(2, 1)
print(Embedder(DEFAULT_EMBEDDER).embed({TEXTS[:1]}))
"""
    expected = Embedder(DEFAULT_EMBEDDER).embed(TEXTS[:1])
    printed = subprocess.check_output([sys.executable, "-c", program])
    assert cosines(json.loads(printed), expected).min() > 0.9999


def test_a_download_that_was_cut_short_is_not_taken_for_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    commit, cache = "a" * 40, tmp_path / "models--some--embedder"
    snapshot = cache / "snapshots" / commit
    snapshot.mkdir(parents=True)
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text(commit)
    (snapshot / "config.json").write_text("{}")
    assert cached_embedder("some/embedder") is None

    (snapshot / "model.safetensors").touch()
    assert cached_embedder("some/embedder") == snapshot
