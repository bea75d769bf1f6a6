"""Opens the backend for one command."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from reflexq.cli.interrupts import Interrupts

if TYPE_CHECKING:
    from reflexq.backend import Backend

_LOOK_EVERY_SECONDS = 1


@contextmanager
def open_backend(*, lasting: bool = False) -> Iterator["Backend"]:
    from reflexq.backend import Backend
    from reflexq.workers.ledger.connection import explaining_redis
    from reflexq.workers.settings.environment import load_settings

    backend, interrupts = Backend(load_settings(), lasting=lasting), Interrupts()
    try:
        with backend.naming_the_cause(), explaining_redis(), _interrupted_by_down(backend):
            yield backend
    finally:
        # The stack stops by itself, so Ctrl-C may skip the wait for it.
        with suppress(KeyboardInterrupt):
            backend.close(wait=interrupts.count < 2)
        interrupts.ignore_more()


@contextmanager
def _interrupted_by_down(backend: "Backend") -> Iterator[None]:
    """After `reflexq down`, ends a command that only serves pages or waits for a key or Redis."""
    from reflexq.stack.hold import StackStopped

    over, command = threading.Event(), threading.get_ident()

    def interrupt(*_: object) -> None:
        if not over.is_set():
            raise StackStopped

    def watch() -> None:
        while not (backend.was_stopped or over.wait(_LOOK_EVERY_SECONDS)):
            pass
        # Wait first: most commands notice by themselves, and give a better message.
        if not over.wait(_LOOK_EVERY_SECONDS):
            signal.pthread_kill(command, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, interrupt)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
