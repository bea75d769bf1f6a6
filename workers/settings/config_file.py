"""The endpoints, prices and daily budgets in the file that REFLEXQ_CONFIG names."""

import os
import tomllib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from reflexq.pipelines.common.encoding import read_text
from reflexq.pipelines.common.validation import validate
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.models.providers import PROVIDERS
from reflexq.pipelines.models.routes import EndpointOptions
from reflexq.pipelines.options import READING_OPTIONS, Options
from reflexq.workers.settings.environment import OPENAI_URL, Settings, sendable

_SHARED = ("endpoints", "prices", "max_daily_tokens", "max_daily_cost")
# OPENAI_API_KEY is left out, since it belongs to whichever URL is given with it.
_KNOWN_PROVIDERS = [
    EndpointOptions(kind=kind).with_defaults()
    for kind, provider in PROVIDERS.items()
    if provider.url and provider.url != OPENAI_URL
]


def parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML: {error}.") from None


def by_option_name(config: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in config.items()}


def shared_options(settings: Settings) -> Options:
    """The defaults for every batch that this process submits."""
    if (path := settings.config) is None:
        return Options()
    return _read(path, path.stat().st_mtime_ns if path.exists() else 0)


def own_keys(settings: Settings, given: Options | None = None) -> dict[str, str]:
    """This process's keys, by the URL that each goes with. `given` is never from the ledger."""
    keys = _keys_of(_KNOWN_PROVIDERS)
    if settings.key:
        keys[(given and given.base_url) or settings.base_url or OPENAI_URL] = settings.key
    for options in filter(None, (shared_options(settings), given)):
        keys |= _keys_of(options.endpoints.values())
    return keys


def _keys_of(endpoints: Iterable[EndpointOptions]) -> dict[str, str]:
    keys = {}
    for endpoint in endpoints:
        try:
            if key := sendable(os.environ.get(endpoint.key_env or "", "")):
                keys[str(endpoint.base_url)] = key
        except ValueError as error:
            raise InputError(f"{endpoint.key_env}: {error}") from None
    return keys


@lru_cache(maxsize=4)
def _read(path: Path, modified: int) -> Options:
    """`modified` is there to renew the cache when the file changes."""
    config = by_option_name(parse_toml(path, read_text(path)))
    # These are left to --config, which may name the same file and resolves them itself.
    checked = {k: v for k, v in config.items() if k not in {*READING_OPTIONS, "templates"}}
    try:
        validate(Options, checked, noun="option", also=READING_OPTIONS)
        return validate(Options, {name: config[name] for name in _SHARED if name in config})
    except InputError as error:
        raise InputError(f"REFLEXQ_CONFIG, {path}: {error}") from None
