"""The worker's side of the fork servers: one for each entry point, started when first needed."""

import atexit
import os
import select
import signal
import socket
import subprocess
import threading
from contextlib import suppress

from reflexq.pipelines.errors import Unavailable
from reflexq.pipelines.sandbox import interpreter

_ANSWER_SECONDS = 60


class Forked:
    """A process that a fork server made for one job. fork_server.py describes the protocol."""

    def __init__(self, entry: str, job: int, output: int, reports: int) -> None:
        self._code: int | None = None
        self._status, theirs = _socket_pair()
        try:
            with theirs:
                self._server = _servers.send(entry, [theirs.fileno(), job, output, reports])
            self.pid = self._receive()
            if self.pid < 0:
                raise OSError(-self.pid, os.strerror(-self.pid))
        except BaseException:
            self._status.close()
            raise

    def has_exited(self, wait: float) -> bool:
        """Whether the server has sent a number that is yet to be read."""
        poll = select.poll()
        poll.register(self._status, select.POLLIN)
        return bool(poll.poll(1000 * wait))

    def end(self) -> int:
        """Raises `Unavailable` if the server died, which is no fault of the job's."""
        if self._code is None:
            self._code = -signal.SIGKILL
            with self._status:
                self._status.shutdown(socket.SHUT_WR)
                self._code = self._receive()
        return self._code

    def _receive(self) -> int:
        if self.has_exited(_ANSWER_SECONDS) and (said := self._status.recv(32)):
            return int(said)
        cause = _servers.discard(self._server) or "it was killed, or did not answer"
        raise Unavailable(f"The sandbox's fork server has ended, and will be restarted: {cause}.")


class _Server:
    def __init__(self, entry: str) -> None:
        self.control, theirs = _socket_pair()
        with theirs:
            try:
                self.process = subprocess.Popen(
                    interpreter.command("serve", entry, theirs.fileno()),
                    stdin=subprocess.DEVNULL,
                    # A job inherits `sys.stdout`, which remembers whether its file could seek.
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    cwd="/",
                    env=interpreter.environment(),
                    start_new_session=True,
                )
            except OSError:
                self.control.close()
                raise
        self._last_line: str | None = None

    def stop(self) -> str:
        """Its jobs die with it. Returns the last line that it printed."""
        if self._last_line is None:
            self.process.kill()
            printed = self.process.communicate()[0]
            self.control.close()
            self._last_line = printed.decode(errors="replace").strip().rpartition("\n")[2]
        return self._last_line


class _Servers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_entry: dict[str, _Server] = {}

    def send(self, entry: str, descriptors: list[int]) -> _Server:
        with self._lock:
            server = self._by_entry.get(entry)
            if server and server.process.poll() is not None:
                server.stop()
                server = None
            if server is None:
                server = self._by_entry[entry] = _Server(entry)
            # If the server has died just now, the status socket will show it.
            with suppress(ConnectionError):
                socket.send_fds(server.control, [b"\0"], descriptors)
            return server

    def discard(self, server: _Server) -> str:
        with self._lock:
            return server.stop()

    def stop(self) -> None:
        for server in list(self._by_entry.values()):
            self.discard(server)

    def disown(self) -> None:
        """In a copy of the worker, whose sockets would keep the servers alive after the worker."""
        for server in self._by_entry.values():
            server.control.close()
        self._lock, self._by_entry = threading.Lock(), {}


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


_servers = _Servers()
atexit.register(_servers.stop)
os.register_at_fork(after_in_child=_servers.disown)
