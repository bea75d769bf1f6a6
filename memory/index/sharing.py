"""Lets the processes of one machine use one loaded embedder, through a socket in a private folder.

The first worker that needs the model loads it and listens. If that worker dies, the next takes its
place. A client uses a worker's if there is one, and never listens: it may end at any moment.
"""

import fcntl
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from reflexq.memory.index.embedder import Embedder
from reflexq.memory.lesson import digest
from reflexq.pipelines.errors import ReflexqError

# A worker says that it is alive while it embeds, which it cannot do while it loads the model.
_TICK_SECONDS, _SILENT_SECONDS, _LOADING_SECONDS = 0.5, 3, 20


class SharedEmbedder(Embedder):
    def __init__(
        self,
        name: str,
        sockets: Path,
        *,
        may_serve: bool,
        before_torch: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(name, before_torch)
        self._path, self._may_serve = sockets / f"embed-{digest(name)[:8]}.sock", may_serve
        self._has_its_own, self._patience = False, _LOADING_SECONDS

    def _encode(self, texts: list[str]) -> Sequence[Any]:
        if not self._has_its_own and (vectors := self._borrowed(texts)):
            return vectors
        self._has_its_own = True
        return super()._encode(texts)

    def _borrowed(self, texts: list[str]) -> list[Any] | None:
        # Twice, since a worker that dies in mid-request leaves its place to be taken.
        for _ in range(2):
            with suppress(OSError, EOFError):
                if (connection := self._connect_or_serve()) is None:
                    return None
                with connection:
                    return self._asked(connection, texts)
            self._patience = _LOADING_SECONDS
        return None

    def _asked(self, connection: Connection, texts: list[str]) -> list[Any] | None:
        """None if the other process is frozen."""
        connection.send(texts)
        while connection.poll(self._patience):
            if vectors := list(connection.recv()):
                self._patience = _SILENT_SECONDS
                return vectors
        return None

    def _connect_or_serve(self) -> Connection | None:
        """None if no other process has the model."""
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return Client(str(self._path))
        with self._path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return Client(str(self._path))
            if self._may_serve:
                self._path.unlink(missing_ok=True)
                _in_background(self._accept, Listener(str(self._path), backlog=128))
        return None

    def _accept(self, listener: Listener) -> None:
        while True:
            with suppress(OSError):
                _in_background(self._answer, listener.accept())

    def _answer(self, connection: Connection) -> None:
        """After a failure the other process loads the model itself, and so learns the cause."""
        with connection, suppress(OSError, EOFError, ReflexqError):
            outcomes = self._start(connection.recv())
            while wait(outcomes, _TICK_SECONDS).not_done:
                connection.send([])
            connection.send([outcome.result() for outcome in outcomes])


def _in_background(job: Callable[[Any], None], argument: object) -> None:
    threading.Thread(target=job, args=(argument,), daemon=True).start()
