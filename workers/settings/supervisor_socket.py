"""Talks to the local stack's supervisor over its private socket: one JSON line each way."""

import json
import os
import socket
import stat
from pathlib import Path
from typing import Any
from weakref import WeakSet

from reflexq.pipelines.errors import Blocked

_sockets: WeakSet[socket.socket] = WeakSet()


def _close_inherited() -> None:
    """A forked child must neither keep its parent's connections open nor shut them down."""
    for inherited in list(_sockets):
        if inherited.fileno() >= 0:
            os.close(inherited.detach())


os.register_at_fork(after_in_child=_close_inherited)


def control_path(sockets: Path) -> Path:
    return sockets / "control.sock"


def announce_key_change(sockets: Path) -> None:
    """Advances the socket file's modification time, which tells workers to drop cached keys."""
    # Some file systems keep only whole seconds.
    later = keys_changed_at(sockets) + 10**9
    os.utime(control_path(sockets), ns=(later, later))


def keys_changed_at(sockets: Path) -> int:
    return control_path(sockets).stat().st_mtime_ns


def require_private(folder: Path) -> None:
    """Keys pass through the sockets in this folder, so nobody else may own or enter it."""
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Blocked(f"{folder} must be a folder that only you can use. Remove it and try again.")


class Control(socket.socket):
    """A connection to the supervisor. Raises `OSError` if none is listening, or if it goes away."""

    def __init__(self, sockets: Path) -> None:
        require_private(sockets)
        super().__init__(socket.AF_UNIX)
        _sockets.add(self)
        try:
            self.connect(str(control_path(sockets)))
        except OSError:
            self.close()
            raise

    def ask(self, operation: str, **arguments: object) -> dict[str, Any]:
        self.sendall(json.dumps({"operation": operation, **arguments}).encode() + b"\n")
        with self.makefile("rb") as replies:
            line = replies.readline()
        if not line:
            raise ConnectionResetError("the local stack has stopped")
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise Blocked(reply["error"])
        return reply

    @property
    def is_open(self) -> bool:
        try:
            return bool(self.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except OSError as error:
            return isinstance(error, BlockingIOError)


def ask_supervisor(sockets: Path, operation: str, **arguments: object) -> dict[str, Any]:
    """Uses a connection of its own, so that neither threads nor Ctrl-C can cross two answers."""
    with Control(sockets) as control:
        return control.ask(operation, **arguments)
