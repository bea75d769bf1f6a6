"""An embedder's 8-bit copy for ONNX Runtime, made once on each machine.

It starts in two seconds where torch takes ten, needs less memory, and leaves the interpreter free
for the worker's other threads. `export.py` makes it from the model as sentence-transformers loads
it. That library's own ONNX back end still loads torch, and needs an older transformers than ours.
"""

import fcntl
import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

MODEL, TOKENIZER = "model.onnx", "tokenizer.json"


class QuantizedModel:
    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        try:
            self._session = _session_of(folder / MODEL, own_threads=True)
        except RuntimeError as error:
            # Once a process has ONNX Runtime's global thread pool, every session must use it.
            if "global thread pool" not in str(error):
                raise
            self._session = _session_of(folder / MODEL, own_threads=False)
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self._cores = ThreadPoolExecutor(os.cpu_count(), "embedding")

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """Each text alone: padding costs more than a batch saves, and would change the rounding."""
        return list(self._cores.map(self._vector_of, texts))

    def _vector_of(self, text: str) -> Any:
        return self._session.run(None, {"ids": [self._tokenizer.encode(text).ids]})[0][0]


def _session_of(model: Path, *, own_threads: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = own_threads
    if own_threads:
        options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        str(model),
        options,
        ["CPUExecutionProvider"],
        # The fused form of that layer takes several times as long as its parts.
        disabled_optimizers=["SkipLayerNormFusion"],
        # The fallback would only print the error on stdout and try the CPU again.
        enable_fallback=False,
    )


def quantized_copy_of(source: Path) -> Path | None:
    """None if sentence-transformers has to run this model itself."""
    from huggingface_hub import cached_assets_path

    try:
        target = cached_assets_path("reflexq", "embedders") / f"{_fingerprint(source)}-v1"
        # The target appears by a rename, so if it exists it is whole.
        if not target.is_dir():
            _export_once(source, target)
    except OSError:
        return None
    return target if (target / MODEL).exists() else None


def _export_once(source: Path, target: Path) -> None:
    """In a child, since only a process that ends gives torch's memory back."""
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.is_dir():
            print("Making an 8-bit copy of the embedder, once.", file=sys.stderr)
            command = [sys.executable, "-P", "-m", "reflexq.memory.index.export"]
            command += [str(source), str(target)]
            with target.with_suffix(".log").open("w") as log:
                subprocess.run(command, stdout=log, stderr=log, pass_fds=[lock.fileno()])


def _fingerprint(folder: Path) -> str:
    files = {path: path.stat() for path in sorted(folder.rglob("*")) if path.is_file()}
    facts = [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in files.items()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
