"""Finds the processes of one home's stack by inspecting them, since a stored pid can be reused.

Every process that the supervisor starts inherits one open file, which no other program writes to.
"""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil  # type: ignore[import-untyped]
from psutil import Process

from reflexq.stack.child import GRACE_SECONDS, SUPERVISOR, membership_path

_KILL_SECONDS = 5


def supervisors(home: Path) -> list[Process]:
    """Also one that is still starting, and has opened nothing yet."""
    return _find(
        home,
        lambda process: (
            process.cmdline()[-2:] == ["-m", SUPERVISOR]
            and process.environ().get("REFLEXQ_HOME") == str(home)
        ),
    )


def members(home: Path) -> list[Process]:
    path = str(membership_path(home))
    return _find(
        home,
        lambda process: any(
            # psutil knows a file's mode only on Linux.
            file.path == path and getattr(file, "mode", "w") != "r"
            for file in process.open_files()
        ),
    )


def with_descendants(processes: Iterable[Process]) -> set[Process]:
    found = set(processes)
    for process in found.copy():
        with suppress(psutil.Error):
            found.update(process.children(recursive=True))
    return {process for process in found if process.pid != os.getpid()}


def stop_in_order(processes: Iterable[Process]) -> None:
    """Redis goes last, so that workers can still record the replies that they are waiting for."""
    processes = set(processes)
    signal_all(processes, Process.resume)
    last = set(filter(_is_redis, processes))
    stop(processes - last, GRACE_SECONDS)
    stop(last, GRACE_SECONDS)


def stop(processes: Iterable[Process], grace: float) -> None:
    """psutil refuses to signal a pid that has passed to another process since it was found."""
    left = list(processes)
    for send, seconds in ((Process.terminate, grace), (Process.kill, _KILL_SECONDS)):
        signal_all(left, send)
        deadline = time.monotonic() + seconds
        while (left := list(filter(_is_running, left))) and time.monotonic() < deadline:
            time.sleep(0.05)


def _find(home: Path, is_wanted: Callable[[Process], bool]) -> list[Process]:
    found = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            if is_wanted(process := Process(pid)) and _sees_same_folder(pid, home):
                found.append(process)
    return found


def _sees_same_folder(pid: int, home: Path) -> bool:
    """In a container, the same path is another home."""
    seen = Path(f"/proc/{pid}/root{home}")
    if not psutil.LINUX or not (home.exists() or seen.exists()):
        return True
    return seen.samefile(home)


def signal_all(processes: Iterable[Process], send: Callable[[Process], None]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            send(process)


def _is_redis(process: Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.name().startswith(("redis", "valkey")))
    return False


def _is_running(process: Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
