"""Opens the backend for one command."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from reflexq.cli.interrupts import Interrupts

if TYPE_CHECKING:
    from reflexq.backend import Backend


@contextmanager
def open_backend(*, lasting: bool = False) -> Iterator["Backend"]:
    from reflexq.backend import Backend
    from reflexq.workers.connection import explaining_redis
    from reflexq.workers.settings import load_settings

    backend, interrupts = Backend(load_settings(), lasting=lasting), Interrupts()
    try:
        with explaining_redis():
            yield backend
    finally:
        # The stack stops by itself, so a user who is in a hurry need not see it through.
        with suppress(KeyboardInterrupt):
            backend.close(wait=interrupts.count < 2)
        interrupts.ignore_more()
