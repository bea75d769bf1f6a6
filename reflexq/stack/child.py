"""One supervised process: started, awaited until it is ready, restarted if it dies, and stopped."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from reflexq.pipelines.errors import Blocked

SUPERVISOR = "reflexq.stack.supervisor"
# How long model calls that are under way get to finish and be recorded when the stack stops.
GRACE_SECONDS = 10

_READY_SECONDS = 600
_LARGEST_OLD_LOG = 10 * 2**20


class Child:
    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        is_ready: Callable[[], bool],
        membership: int,
    ) -> None:
        """`membership` is an open file that the child inherits, by which members.py finds it."""
        self.name = name
        # -P: a `reflexq` or `workers` folder in the working directory must not be imported.
        self._command = [sys.executable, "-P", "-m", *arguments]
        self._environment = environment
        self._log = log
        self._membership = membership
        self._is_ready = is_ready
        self._has_been_ready = False
        self._lock = threading.Lock()
        self._stopping = False
        if log.exists() and log.stat().st_size > _LARGEST_OLD_LOG:
            log.replace(log.with_suffix(".old"))
        self._process = self._spawn()

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _READY_SECONDS
        while not self._is_ready():
            if self._process.poll() is not None and not self._has_been_ready:
                raise Blocked(f"{self.name} did not start. {log_tail(self._log)}")
            if self._stopping or time.monotonic() > deadline:
                raise Blocked(f"{self.name} is not ready. {log_tail(self._log)}")
            time.sleep(0.02)
        self._has_been_ready = True

    def restart_if_dead(self) -> None:
        with self._lock:
            if self._has_been_ready and not self._stopping and self._process.poll() is not None:
                print(f"{self.name} exited with {self._process.returncode}.", file=sys.stderr)
                self._process = self._spawn()

    @staticmethod
    def stop(children: Iterable["Child"], grace: float) -> None:
        """Ask them all to stop, and kill those that have not after `grace` seconds."""
        children = list(children)
        deadline = time.monotonic() + grace
        for child in children:
            with child._lock:
                child._stopping = True
                child._process.terminate()
        for child in children:
            try:
                child._process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                child._process.kill()
                child._process.wait()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        with self._log.open("ab") as log:
            return subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                pass_fds=[self._membership],
            )


def membership_path(home: Path) -> Path:
    return home / "members.lock"


def log_tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2000))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return "\n".join([f"{log} ends:", *lines[-5:]])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True
