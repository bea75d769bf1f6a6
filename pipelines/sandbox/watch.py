"""Collects a sandboxed process's output, and holds it to the limits that the kernel cannot."""

import json
import os
import selectors
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from reflexq.pipelines.errors import Unavailable
from reflexq.pipelines.sandbox.launch import Child
from reflexq.pipelines.sandbox.limits import MB, Limits
from reflexq.pipelines.sandbox.scratch import is_overfull

_TICK_SECONDS = 0.05
_START_SECONDS = 60
_LATE_START = "did not start"
_MAX_REPORT_BYTES = 16 * MB
_PIPE_BYTES = 1 << 16


class NotConfined(Unavailable):
    """The process gave up before it was confined, so none of the job has run."""


class Outcome(NamedTuple):
    reports: list[dict[str, Any]]
    stopped: str | None
    """Why the process was stopped, to follow "The code ...". None if it left by itself."""

    def latest(self) -> dict[str, Any]:
        """The last value that was reported under each name."""
        return {name: value for report in self.reports for name, value in report.items()}


class Watch:
    def __init__(self, child: Child, limits: Limits, scratch: str) -> None:
        self._child = child
        self._limits = limits
        self._scratch = scratch
        self._output = bytearray()
        self._reports = bytearray()
        self._launched = self._last_tick = time.monotonic()
        self._started: float | None = None

    def until_done(self) -> Outcome:
        excess = self._follow()
        code = self._child.process.end()
        self._read_last_reports()
        if not self._reports or excess == _LATE_START:
            raise self._failure_to_start(code)
        return Outcome(self._parse_reports(), excess or self._fatal_signal(-code))

    def _follow(self) -> str | None:
        """Read until the process ends or exceeds a limit, and say which limit."""
        with selectors.DefaultSelector() as pipes:
            pipes.register(self._child.output, selectors.EVENT_READ, self._output)
            pipes.register(self._child.reports, selectors.EVENT_READ, self._reports)
            while True:
                wait = max(0, self._last_tick + _TICK_SECONDS - time.monotonic())
                # The pipes close a moment before the process has exited.
                is_open = bool(pipes.get_map())
                exited = self._child.process.has_exited(0 if is_open else wait)
                read_some = is_open and _read(pipes, 0 if exited else wait)
                if excess := self._output_excess() or self._excess_at_tick():
                    return excess
                if exited and not read_some:
                    return self._disk_excess()

    def _read_last_reports(self) -> None:
        """The last reports show whether the job was stopped in the setup or in the answer."""
        os.set_blocking(self._child.reports.fileno(), False)
        self._reports += self._child.reports.read(MB) or b""

    def _output_excess(self) -> str | None:
        limits = self._limits
        if len(self._output) > limits.output_mb * MB or len(self._reports) > _MAX_REPORT_BYTES:
            return f"exceeded the output limit of {limits.output_mb} MB"
        return None

    def _excess_at_tick(self) -> str | None:
        """These limits are slow to check, and most jobs end before the first tick."""
        if time.monotonic() - self._last_tick < _TICK_SECONDS:
            return None
        self._last_tick = time.monotonic()
        limits, pid = self._limits, self._child.process.pid
        if not self._reports:
            late = time.monotonic() - self._launched > _START_SECONDS
            return _LATE_START if late else None
        now = time.monotonic() - _seconds_waiting_for_a_core(pid)
        self._started = self._started or now
        if now - self._started > limits.wall_seconds:
            return f"exceeded the time limit: it was still waiting after {limits.wall_seconds:g} s"
        # RLIMIT_NPROC does not bind root, and counts all of any other user's processes.
        if _threads(pid) > limits.threads:
            return f"exceeded the limit of {limits.threads} threads"
        return self._disk_excess()

    def _disk_excess(self) -> str | None:
        limits = self._limits
        if is_overfull(self._scratch, limits):
            return f"exceeded the disk limit of {limits.disk_mb} MB or {limits.files:,} files"
        return None

    def _fatal_signal(self, number: int) -> str | None:
        if number in (signal.SIGPROF, signal.SIGXCPU):
            return f"exceeded the time limit of {self._limits.cpu_seconds:g} s"
        if number == signal.SIGXFSZ:
            return f"exceeded the file size limit of {self._limits.disk_mb} MB"
        if number == signal.SIGKILL:
            return "was killed, most likely for exceeding the time or memory limit"
        return f"crashed ({signal.strsignal(number)})" if number > 0 else None

    def _parse_reports(self) -> list[dict[str, Any]]:
        token = self._child.token.encode()
        reports = []
        for line in self._reports.splitlines():
            if line.startswith(token):
                with suppress(ValueError):
                    reports.append(json.loads(line.removeprefix(token)))
        # The first report only says that the process is confined.
        return reports[1:]

    def _failure_to_start(self, code: int) -> Unavailable:
        cause = self._output.decode(errors="replace").strip().rpartition("\n")[2]
        kind = NotConfined if code > 0 else Unavailable
        return kind(f"The sandbox did not start: {cause or 'its process was killed'}.")


def _read(pipes: selectors.BaseSelector, wait: float) -> bool:
    ready = pipes.select(wait)
    for pipe, _ in ready:
        if chunk := os.read(pipe.fd, _PIPE_BYTES):
            pipe.data.extend(chunk)
        else:
            pipes.unregister(pipe.fileobj)
    return bool(ready)


def _seconds_waiting_for_a_core(pid: int) -> float:
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        return 0


def _threads(pid: int) -> int:
    try:
        return len(os.listdir(f"/proc/{pid}/task"))
    except OSError:
        return 1
