"""The process behind the local stack. It lives for as long as some connection holds it.

A hold is an open socket, so the system ends it even when the client is killed. The supervisor is
also the only place where clients' keys are kept, and only in memory.
"""

import fcntl
import json
import os
import secrets
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reflexq.pipelines.errors import ReflexqError
from reflexq.stack.child import membership_path
from reflexq.stack.holders import Holders
from reflexq.stack.processes import Processes
from reflexq.workers.settings.environment import Settings, load_settings
from reflexq.workers.settings.supervisor_socket import announce_key_change, control_path

_FIRST_HOLD_SECONDS = 10
# Ends the whole process group if its standard input closes, which is to say if we are killed.
_WATCHDOG = "trap '' TERM; read _; kill -TERM 0; sleep 2; kill -KILL 0"


class Supervisor:
    def __init__(self, settings: Settings, membership: int) -> None:
        self._settings = settings
        self._processes = Processes(settings, membership)
        self._is_told_to_stop = False
        self._keys: dict[tuple[str | None, str], str] = {}
        self._keys_lock = threading.Lock()
        self._holders = Holders()

    def run(self) -> None:
        path = control_path(self._settings.sockets)
        path.unlink(missing_ok=True)
        listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=1024)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        # The handler raises nothing: that could interrupt a stop that has already begun.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._tell_to_stop)
        started = time.monotonic()
        try:
            while not self._holders.over.wait(0.5) and not self._is_told_to_stop:
                self._processes.watch()
                if not self._holders and time.monotonic() > started + _FIRST_HOLD_SECONDS:
                    break
        finally:
            self._holders.end()
            self._processes.stop()
            path.unlink(missing_ok=True)

    def _tell_to_stop(self, *_: object) -> None:
        self._is_told_to_stop = True

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError):
                connection, _ = listener.accept()
                threading.Thread(
                    target=self._serve_connection, args=(connection,), daemon=True
                ).start()

    def _serve_connection(self, connection: socket.socket) -> None:
        name = secrets.token_hex(8)
        with connection, connection.makefile("rb") as requests:
            try:
                for line in requests:
                    try:
                        reply = self._answer(name, json.loads(line))
                    except ReflexqError as error:
                        reply = {"error": str(error)}
                    connection.sendall(json.dumps(reply).encode() + b"\n")
            except ConnectionError:
                pass
            finally:
                self._holders.remove(name)

    def _answer(self, connection: str, request: dict[str, Any]) -> dict[str, Any]:
        match request:
            case {"operation": "hold", "lasting": lasting}:
                self._holders.add(connection, lasting, request.get("inside", False))
                return {"holder": connection}
            case {"operation": "attend", "holder": holder, "batch": batch}:
                self._holders.attend(holder, batch)
            case {"operation": "release"}:
                paused = self._holders.remove(connection)
                return {"paused": paused, "stopping": self._holders.over.is_set()}
            case {"operation": "describe"}:
                return {
                    "lasting": self._holders.lasting,
                    "pids": {"supervisor": os.getpid(), **self._processes.pids()},
                    "chroma_url": self._processes.chroma_url,
                    "config": self._settings.config and str(self._settings.config),
                    "settings": self._settings.model_dump(
                        include={"embedder", "plugins", "allow_unsandboxed"}
                    ),
                }
            case {"operation": "start", "services": services}:
                self._processes.start(services)
                if "redis" in services:
                    self._holders.open_ledger(self._settings.ledger_url)
            case {"operation": "model", "model": model}:
                return self._processes.serve_model(model)
            case {"operation": "pair", "batch": batch, "url": url, "key": key}:
                with self._keys_lock:
                    self._keys[batch, url] = key
                    announce_key_change(self._settings.sockets)
            case {"operation": "key", "batch": batch, "url": url}:
                return {"key": self._keys.get((batch, url)) or self._keys.get((None, url))}
            case _:
                raise ReflexqError(
                    "The local stack is of another version of reflexq. "
                    "Stop it with `reflexq down`, and try again."
                )
        return {}


@contextmanager
def _watchdog(lock: int, membership: int) -> Iterator[None]:
    """The watchdog shares the lock, so no new stack starts until this one's processes are gone."""
    command = ["/bin/sh", "-c", _WATCHDOG]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[lock, membership]) as watchdog:
        yield
        watchdog.kill()


def _open_membership(home: Path) -> int:
    """Opens the file that the stack's processes share, once those of an earlier stack are gone."""
    membership = os.open(membership_path(home), os.O_CREAT | os.O_WRONLY, 0o600)
    if not _try_to_lock(membership):
        from reflexq.stack.members import members, stop_in_order, with_descendants

        stop_in_order(with_descendants(members(home)))
        _try_to_lock(membership)
    return membership


def _try_to_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def main() -> None:
    if os.getpgrp() != os.getpid():
        os.setsid()
    settings = load_settings()
    lock = os.open(settings.home / "stack.lock", os.O_CREAT | os.O_WRONLY, 0o600)
    if _try_to_lock(lock):
        membership = _open_membership(settings.home)
        with _watchdog(lock, membership):
            Supervisor(settings, membership).run()


if __name__ == "__main__":
    main()
