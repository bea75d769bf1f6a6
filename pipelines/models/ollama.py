"""Asks Ollama for the context length with which it has loaded a model."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

SIGNATURE = re.compile(rb'"system_fingerprint": ?"fp_ollama"')
"""In every reply from Ollama. A model's text cannot fake it, since quotes are escaped there."""

_SECONDS = 5


def is_hosted(url: str, model: str) -> bool:
    """Ollama's cloud models have their full context, and a probe of one is not free."""
    return urlsplit(url).hostname == "ollama.com" or model.endswith((":cloud", "-cloud"))


def window_of(url: str, model: str, headers: Mapping[str, str]) -> int | None:
    """The context length of a model that has just answered. None if Ollama does not say."""
    names = (model.lower(), f"{model.lower()}:latest")
    windows = _windows(url, model, tuple(headers.items()), time.monotonic() // _SECONDS)
    return next((windows[name] for name in names if name in windows), None)


@lru_cache(maxsize=64)
def _windows(
    url: str, model: str, headers: tuple[tuple[str, str], ...], period: float
) -> dict[str, int]:
    """`model` and `period` renew the cache: a model can be loaded again with another window."""
    from reflexq.pipelines.models import sdk

    unreadable = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
    with suppress(OSError, sdk.Oversized, *unreadable):
        server = url.rstrip("/").removesuffix("/v1")
        loaded = sdk.send(server, "/api/ps", None, dict(headers), _SECONDS).json()["models"]
        return {
            (one.get("name") or one["model"]).lower(): int(one["context_length"])
            for one in loaded
            if one.get("context_length")
        }
    return {}
