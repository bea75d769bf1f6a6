"""A process with one thread that has done a job's imports, and forks a copy of itself for each.

It never reads a job or its output, so no copy can find an earlier task in its memory. A request is
four descriptors: a status socket, the job, and the pipes for output and reports. On the status
socket the server sends the copy's pid, or a negated errno, and later the copy's exit code. The
worker closes its end to have the copy killed. The server exits when its control socket closes.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pkgutil import resolve_name
from typing import NoReturn

from reflexq.pipelines.sandbox.child import Entry, run_job

_DESCRIPTORS = 4
_REPORTS = 3
# Answers and tests often import these. `random` reseeds itself after a fork.
_LIKELY_IMPORTS = ("bisect", "copy", "heapq", "math", "random", "string")


def serve(name: str, control: int) -> None:
    entry = resolve_name(name)
    for module in _LIKELY_IMPORTS:
        import_module(module)
    if warm_up := getattr(sys.modules[entry.__module__], "warm_up", None):
        warm_up()
    # A collection in a copy would otherwise write to every page, and so copy it.
    gc.collect()
    gc.freeze()
    _Server(entry, socket.socket(fileno=control)).run()


class _Server:
    def __init__(self, entry: Entry, control: socket.socket) -> None:
        self._entry, self._control, self._pid = entry, control, os.getpid()
        self._status_sockets: dict[int, int] = {}
        """By the pid of the copy."""
        self._exits, alarm = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        self._poll = select.poll()
        self._poll.register(control, select.POLLIN)
        self._poll.register(self._exits, select.POLLIN)

    def run(self) -> None:
        while True:
            ready = dict(self._poll.poll())
            # Status sockets go first, since the steps after them close and reuse descriptors.
            for pid, status in self._status_sockets.items():
                if status in ready:
                    self._poll.unregister(status)
                    _kill(pid)
            if self._exits in ready:
                self._reap()
            if self._control.fileno() in ready and not self._take_request():
                break
        for pid in self._status_sockets:
            _kill(pid)

    def _take_request(self) -> bool:
        """False once the worker has gone."""
        request, descriptors, _, _ = socket.recv_fds(self._control, 1, _DESCRIPTORS)
        if request:
            status, *given = descriptors
            self._fork(status, *given)
            for descriptor in given:
                os.close(descriptor)
        return bool(request)

    def _fork(self, status: int, job: int, output: int, reports: int) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            _send(status, -(error.errno or 1))
            os.close(status)
            return
        if pid == 0:
            self._run_copy(job, output, reports)
        self._status_sockets[pid] = status
        self._poll.register(status, select.POLLIN)
        _send(status, pid)

    def _run_copy(self, job: int, output: int, reports: int) -> NoReturn:
        """Leave this copy as a new interpreter would be, and never return to the server's loop."""
        try:
            for source, target in ((job, 0), (output, 1), (output, 2), (reports, _REPORTS)):
                os.dup2(source, target, inheritable=target != _REPORTS)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.closerange(_REPORTS + 1, os.sysconf("SC_OPEN_MAX"))
            os.setsid()
            run_job(self._entry, _REPORTS, self._pid)
        except BaseException as error:
            sys.__excepthook__(type(error), error, None)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        os.read(self._exits, 4096)
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while self._status_sockets and (ended := os.waitid(os.P_ALL, 0, flags)):
            # Until it is waited for, its id cannot pass to another process.
            _kill(ended.si_pid)
            status = self._status_sockets.pop(ended.si_pid)
            _send(status, os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1]))
            with suppress(KeyError):
                self._poll.unregister(status)
            os.close(status)


def _kill(pid: int) -> None:
    """The copy, which may not have its own group yet, and whatever it started."""
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def _send(status: int, number: int) -> None:
    with suppress(ConnectionError):
        os.write(status, b"%d" % number)
