"""A new Python for the sandbox's purposes, with none of the worker's environment."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from reflexq.pipelines.sandbox import seatbelt
from reflexq.pipelines.sandbox.limits import SEATBELT

_BOOT = os.path.join(os.path.dirname(os.path.realpath(__file__)), "boot.py")


def command(*arguments: object) -> list[str]:
    # -S keeps .pth files from running, and -P keeps the script's folder off the path.
    return [sys.executable, "-S", "-P", "-X", "utf8", _BOOT, *map(str, arguments)]


def environment() -> dict[str, str]:
    variables = {
        "PYTHONHASHSEED": "0",
        # Each arena and each maths thread reserves address space, which is what is limited.
        "MALLOC_ARENA_MAX": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    # Some builds of Python cannot start without it. The child drops it before any code runs.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        variables["LD_LIBRARY_PATH"] = libraries
    return variables


class Fresh:
    """An interpreter that is started for one job. `sandbox-exec` can confine nothing else."""

    def __init__(
        self, entry: str, job: int, output: int, reports: int, method: str | None, scratch: str
    ) -> None:
        python = command("run", entry, reports, os.getpid())
        self._process = subprocess.Popen(
            seatbelt.wrap(python, scratch) if method == SEATBELT else python,
            stdin=job,
            stdout=output,
            stderr=output,
            pass_fds=[reports],
            cwd=scratch,
            env=environment(),
            start_new_session=True,
        )
        self.pid = self._process.pid

    def has_exited(self, wait: float) -> bool:
        """Without reaping it where the system allows, so that its group can still be killed."""
        if wait:
            time.sleep(min(wait, 0.001))
        if not hasattr(os, "waitid"):
            return self._process.poll() is not None
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def end(self) -> int:
        if self._process.returncode is None:
            # Until it is waited for, its id cannot pass to another process.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        return self._process.wait()
