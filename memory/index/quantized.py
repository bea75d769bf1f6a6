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
from functools import cached_property, partial
from pathlib import Path
from typing import Any

MODEL, TOKENIZER = "model.onnx", "tokenizer.json"

_MOST_THREADS_FOR_A_TEXT = 4
# NVIDIA's, AMD's and WSL's. Only torch can tell whether it has the use of one.
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


class QuantizedModel:
    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        self._model, cores = folder / MODEL, os.cpu_count() or 1
        self._on_several_cores = _session_of(self._model, min(cores, _MOST_THREADS_FOR_A_TEXT))
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self._cores = ThreadPoolExecutor(cores, "embedding")

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """Each text alone: padding costs more than a batch saves, and would change the rounding."""
        if len(texts) == 1:
            return [self._vector_of(self._on_several_cores, texts[0])]
        return list(self._cores.map(partial(self._vector_of, self._on_one_core), texts))

    @cached_property
    def _on_one_core(self) -> Any:
        return _session_of(self._model, 1)

    def _vector_of(self, session: Any, text: str) -> Any:
        return session.run(None, {"ids": [self._tokenizer.encode(text).ids]})[0][0]


def _session_of(model: Path, threads: int | None) -> Any:
    """Its vectors are the same on any number of threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = threads is not None
    if threads:
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(
            str(model),
            options,
            ["CPUExecutionProvider"],
            # The fused form of that layer takes several times as long as its parts.
            disabled_optimizers=["SkipLayerNormFusion"],
            # The fallback would only print the error on stdout and try the CPU again.
            enable_fallback=False,
        )
    except RuntimeError as error:
        # Once a process has ONNX Runtime's global thread pool, every session must use it.
        if threads and "global thread pool" in str(error):
            return _session_of(model, None)
        raise


def quantized_copy_of(source: Path) -> Path | None:
    """None if sentence-transformers has to run this model itself."""
    from huggingface_hub import cached_assets_path

    # A cache may be made where there is no GPU, as in an image, and used where there is one.
    suffix = "v1-gpu" if any(map(os.path.exists, _GPU_DEVICES)) else "v1"
    try:
        target = cached_assets_path("reflexq", "embedders") / f"{_fingerprint(source)}-{suffix}"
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
