"""Chooses the embedder that REFLEXQ_EMBEDDER names: a model on this machine, or an endpoint's."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from reflexq.memory.index.embedder import Embedder
from reflexq.memory.index.sharing import SharedEmbedder
from reflexq.pipelines.errors import Blocked, InputError, TaskFault, Unavailable, did_you_mean
from reflexq.pipelines.models.endpoint import Endpoint
from reflexq.pipelines.models.providers import PROVIDERS
from reflexq.pipelines.models.routes import EndpointOptions, Route
from reflexq.workers.calls.credentials import endpoint_at, paired_endpoint
from reflexq.workers.settings.config_file import own_keys, shared_options
from reflexq.workers.settings.environment import Settings
from reflexq.workers.settings.supervisor_socket import require_private

KEY_HOLDER = ":embedder"
"""On the local stack, the embedder's key is paired under this in place of a batch's id."""

_TIMEOUT_SECONDS = 60
_HOW_TO_PAIR = (
    "Set its provider's key. If that variable goes with another URL, give the embedder a named "
    "endpoint in REFLEXQ_CONFIG, with a key_env of its own."
)


class EndpointEmbedder(Embedder):
    is_remote = True

    def __init__(self, route: Route, endpoint: Callable[[], Endpoint]) -> None:
        """Its name holds the URL, so no change of settings sends a namespace to another."""
        super().__init__(f"{route.model} at {route.endpoint.base_url}")
        self._route, self._endpoint = route, endpoint

    def _encode(self, texts: list[str]) -> Sequence[Any]:
        import numpy as np  # Here, so that commands which embed nothing start quickly.

        model = self._route.model
        try:
            endpoint = replace(self._endpoint(), how_to_pair=_HOW_TO_PAIR)
            vectors = endpoint.embed(model, texts, _TIMEOUT_SECONDS)
        except Unavailable as error:
            raise Unavailable(_blaming(model, error), retry_after=error.retry_after) from None
        except (Blocked, TaskFault) as error:  # It serves many tasks at once.
            raise Blocked(_blaming(model, error)) from None
        return list(np.array(vectors, np.float32))


def _blaming(model: str, error: Exception) -> str:
    return f'The embedder "{model}" failed. {error}'


def embedder_for(settings: Settings, name: str, *, is_worker: bool = True) -> Embedder:
    if route := embedder_route(settings, name):
        if is_worker:
            paired = partial(paired_endpoint, settings, KEY_HOLDER, route.endpoint)
            return EndpointEmbedder(route, paired)
        url = str(route.endpoint.base_url)
        endpoint = endpoint_at(url, route.endpoint, own_keys(settings).get(url))
        return EndpointEmbedder(route, lambda: endpoint)
    try:
        require_private(settings.sockets)
    except (Blocked, OSError):  # As on a client of a deployment, whose workers are elsewhere.
        return Embedder(name)
    before_torch = _switch_threads_sooner if is_worker else lambda: None
    return SharedEmbedder(name, settings.sockets, may_serve=is_worker, before_torch=before_torch)


def is_at_an_endpoint(name: str) -> bool:
    """No name on the hub has a colon, and the settings have made a folder's path absolute."""
    return ":" in name and not Path(name).is_absolute()


def embedder_url(settings: Settings, name: str) -> str | None:
    route = embedder_route(settings, name)
    return route.endpoint.base_url if route else None


def embedder_route(settings: Settings, name: str) -> Route | None:
    """`ENDPOINT:MODEL` names a provider, or an endpoint in REFLEXQ_CONFIG."""
    if not is_at_an_endpoint(name):
        return None
    endpoints = {
        **{
            str(kind): EndpointOptions(kind=kind).with_defaults()
            for kind, provider in PROVIDERS.items()
            if provider.url
        },
        **shared_options(settings).endpoints,
    }
    where, _, model = name.partition(":")
    if where not in endpoints or not model:
        raise InputError(
            f'REFLEXQ_EMBEDDER="{name}" is not ENDPOINT:MODEL.{did_you_mean(where, endpoints)} '
            f"Give one of {', '.join(endpoints)}, or add an endpoint to REFLEXQ_CONFIG."
        )
    return Route(model, endpoints[where])


def _switch_threads_sooner() -> None:
    """torch gives up the interpreter at each operation, and would wait 5 ms to get it back."""
    sys.setswitchinterval(0.0005)
