"""Opens the backend for one command."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from reflexq.pipelines.errors import Unavailable

if TYPE_CHECKING:
    from reflexq.backend import Backend


@contextmanager
def open_backend(*, lasting: bool = False) -> Iterator["Backend"]:
    from redis import RedisError

    from reflexq.backend import Backend
    from reflexq.workers.settings import load_settings

    try:
        with closing(Backend(load_settings(), lasting=lasting)) as backend:
            yield backend
    except RedisError as error:
        raise Unavailable(f"Redis failed: {error} `reflexq doctor` may say why.") from None
