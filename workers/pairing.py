"""Decides where a model call goes and which key, if any, goes with it.

A batch names a URL but never holds a key. A key goes only to the URL that it was paired with:
by this worker's own environment or, on the local stack, by a client over the control socket.
"""

from reflexq.pipelines.endpoint import Endpoint
from reflexq.pipelines.errors import Blocked, Unavailable
from reflexq.pipelines.options import is_local
from reflexq.workers.control import Control
from reflexq.workers.settings import OPENAI_URL, Settings

_PAIR_BY_CLIENT = (
    "Set OPENAI_API_KEY and give the base URL again as you resume (--base-url, or base_url in "
    "Python): a key never goes to a URL that was only read from the stored batch."
)
_PAIR_BY_WORKER = "Start the workers with OPENAI_API_KEY, and with this URL as OPENAI_BASE_URL."


def endpoint_for(settings: Settings, batch: str, model: str, base_url: str | None) -> Endpoint:
    if is_local(model):
        return _local_model(settings, model)
    own_url = settings.base_url or OPENAI_URL
    url = base_url or own_url
    if settings.redis_url is None:
        return Endpoint(url, _paired_key(settings, batch, url), _PAIR_BY_CLIENT)
    return Endpoint(url, settings.key if url == own_url else None, _PAIR_BY_WORKER)


def _paired_key(settings: Settings, batch: str, url: str) -> str | None:
    try:
        with Control(settings.sockets) as control:
            key: str | None = control.ask("key", batch=batch, url=url)["key"]
    except OSError as error:
        raise Unavailable(f"The local stack is not answering: {error}") from error
    return key


def _local_model(settings: Settings, model: str) -> Endpoint:
    try:
        with Control(settings.sockets) as control:
            return Endpoint(**control.ask("model", model=model))
    except OSError as error:
        if settings.redis_url is None:
            raise Unavailable(f"The local stack is not answering: {error}") from error
        raise Blocked(
            f'The model "{model}" is served only to workers that share a machine and REFLEXQ_HOME '
            "with a client that is waiting for the batch. Give other workers a --base-url."
        ) from error
