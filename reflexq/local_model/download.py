"""Fetches from the model hub only the files that conversion reads."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils.tqdm import disable_progress_bars

from reflexq.local_model.prepare import say
from reflexq.pipelines.errors import InputError, Unavailable

_DESCRIPTION = [
    "config.json",
    "generation_config.json",
    "chat_template.jinja",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "model.safetensors.index.json",
]
# Not the pickled weights that some repositories also hold: loading a pickle can run code.
_WEIGHTS = ["model*.safetensors"]


def download_description(name: str) -> Path:
    """The small files, which tell whether the weights are worth fetching."""
    with _explained(name), disable_progress_bars():
        return Path(snapshot_download(name, allow_patterns=_DESCRIPTION))


def download_weights(name: str, description: Path) -> None:
    """Puts the weights beside the description, from the same commit."""
    commit = description.name
    with _explained(name):
        with disable_progress_bars():
            files = snapshot_download(name, revision=commit, allow_patterns=_WEIGHTS, dry_run=True)
        if missing := [file for file in files if file.will_download]:
            megabytes = sum(file.file_size or 0 for file in missing) / 1e6
            say(f"Downloading {name} ({megabytes:,.0f} MB) from the Hugging Face hub.")
            snapshot_download(name, revision=commit, allow_patterns=_WEIGHTS)
            # The hub client leaves its progress bars open, and they would garble the next line.
            gc.collect()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        if _is_refusal(error) or _is_refusal(error.__cause__):
            raise InputError(
                f'"{name}" is not a folder, and the hub has no such model or keeps it private. '
                "Check the name; for a private or gated model, set HF_TOKEN."
            ) from error
        raise Unavailable(f"{name} could not be downloaded: {error}") from error


def _is_refusal(error: BaseException | None) -> bool:
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in (401, 403, 404)
    return isinstance(error, HFValidationError)
