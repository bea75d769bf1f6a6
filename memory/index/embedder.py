"""Turns texts into vectors with a sentence-transformers model, loaded when it is first needed."""

import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from reflexq.memory.index.quantized import QuantizedModel, quantized_copy_of
from reflexq.memory.store.vectors import Vector
from reflexq.pipelines.errors import Blocked
from reflexq.pipelines.text import shorten

DEFAULT_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
OTHER_SIZE = (
    "The embedder's vectors are not of the size that they were, so its name now stands for another "
    "model. Restart the workers or the local stack, and run `reflexq lessons reindex`."
)

Encode = Callable[[list[str]], Sequence[Any]]

_CACHED_VECTORS = 2048
# Some embeddings endpoints take no more in one request.
_PAGE = 32
# Hub repositories hold the same weights in several formats.
_WANTED_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.txt", "*.model", "*.safetensors"],
    "ignore_patterns": ["onnx/*", "openvino/*"],
}


class Embedder:
    """Embeds together what threads ask for at once. A subclass may `_encode` somewhere else."""

    is_remote = False
    """Whether texts leave this machine."""

    def __init__(self, name: str, before_torch: Callable[[], None] = lambda: None) -> None:
        """`before_torch` is called if the model has no quantized copy."""
        self.name = name
        self._before_torch = before_torch
        # One thread does all the embedding: the tokenizer is not thread-safe, and torch keeps
        # a pool of threads for each caller.
        self._thread = ThreadPoolExecutor(1, "embedder")
        self._lock = threading.Lock()
        # Those still to be made are here too, so that two who ask for one text share the work.
        self._recent: OrderedDict[str, Future[Any]] = OrderedDict()
        self._waiting: deque[tuple[str, Future[Any]]] = deque()

    def embed(self, texts: Sequence[str]) -> list[Vector]:
        return [outcome.result().tolist() for outcome in self._start(texts)]

    def _start(self, texts: Sequence[str]) -> list[Future[Any]]:
        with self._lock:
            outcomes = list(map(self._outcome_of, texts))
            while len(self._recent) > _CACHED_VECTORS:
                self._recent.popitem(last=False)
        if self._waiting:
            self._thread.submit(self._serve_waiting)
        return outcomes

    def _outcome_of(self, text: str) -> Future[Any]:
        known = self._recent.get(text)
        if known is None or (known.done() and known.exception()):
            known = self._recent[text] = Future()
            self._waiting.append((text, known))
        return known

    def _serve_waiting(self) -> None:
        # Runtimes and pickles begin with a part of it, which fails while another thread loads it.
        import numpy  # noqa: F401

        while page := self._take(_PAGE):
            try:
                made = list(zip(page, self._encode([text for text, _ in page]), strict=True))
            except Exception as error:
                # Fail the rest too, or each page would wait out a timeout of its own.
                for _, outcome in page + self._take(len(self._waiting)):
                    outcome.set_exception(error)
            else:
                for (_, outcome), vector in made:
                    outcome.set_result(vector)

    def _take(self, most: int) -> list[tuple[str, Future[Any]]]:
        return [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]

    def _encode(self, texts: list[str]) -> Sequence[Any]:
        """An array for each text."""
        return self._model(texts)

    @cached_property
    def _model(self) -> Encode:
        folder = fetch_embedder(self.name)
        try:
            if copy := quantized_copy_of(folder):
                return QuantizedModel(copy).encode
            self._before_torch()
            return _in_torch(folder)
        except Exception as error:  # Loaders raise anything; the remedy is the same.
            raise _unusable(self.name, error) from error


def _in_torch(folder: Path) -> Encode:
    """Without the library's progress bars, which would land amid a command's own output."""
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        return partial(SentenceTransformer(str(folder)).encode, show_progress_bar=False)
    finally:
        if had_bars:
            logging.enable_progress_bar()


def prepare_embedder(name: str) -> None:
    """Downloads and quantizes the model, once, where the user can see the progress."""
    quantized_copy_of(fetch_embedder(name))


def cached_embedder(name: str) -> Path | None:
    """The model's folder, if it is on this machine in full. Never touches the network."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(name, local_files_only=True, **_WANTED_FILES))
    except (OSError, ValueError):
        return None
    # The hub's client notices a download that was cut short only if it kept the list of files.
    return folder if any(folder.rglob("*.safetensors")) else None


def fetch_embedder(name: str) -> Path:
    """The model's folder. Downloads it from the hub the first time, with progress on stderr."""
    if folder := cached_embedder(name):
        return folder
    from huggingface_hub import snapshot_download

    print(f"Downloading the embedder {name} from huggingface.co, once.", file=sys.stderr)
    try:
        return Path(snapshot_download(name, **_WANTED_FILES))
    except Exception as error:
        raise _unusable(name, error) from error


def _unusable(name: str, error: Exception) -> Blocked:
    cause = shorten(" ".join(str(error).split()), 300)
    return Blocked(
        f'Cannot load the embedder "{name}": {cause} Set REFLEXQ_EMBEDDER to a '
        "sentence-transformers model or folder with safetensors weights, or use --memory own."
    )
