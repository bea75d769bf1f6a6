"""Starts the process that will confine itself, and makes sure that it ends."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, NamedTuple

from reflexq.pipelines.sandbox import seatbelt
from reflexq.pipelines.sandbox.limits import SEATBELT, Limits
from reflexq.pipelines.sandbox.visible import package_folders, readable_paths

_BOOT = os.path.join(os.path.dirname(os.path.realpath(__file__)), "boot.py")


class Child(NamedTuple):
    process: subprocess.Popen[bytes]
    output: IO[bytes]
    reports: IO[bytes]
    token: str
    """Starts each report, so that nothing the code prints or writes is taken for one."""


@contextmanager
def launch(
    entry: str, arguments: Mapping[str, object], limits: Limits, method: str | None, scratch: str
) -> Iterator[Child]:
    token = secrets.token_hex(16)
    with ExitStack() as kept:
        with ExitStack() as given:
            output, output_end = _pipe(kept, given)
            reports, reports_end = _pipe(kept, given)
            job = {
                "entry": entry,
                "arguments": arguments,
                "limits": limits,
                "method": method,
                "packages": package_folders(),
                "readable": readable_paths(),
                "parent": os.getpid(),
                "channel": reports_end,
                "token": token,
            }
            process = subprocess.Popen(
                _command(method, scratch),
                stdin=given.enter_context(_file_of(job)),
                stdout=output_end,
                stderr=output_end,
                pass_fds=[reports_end],
                cwd=scratch,
                env=_environment(scratch),
                start_new_session=True,
            )
            kept.callback(end, process)
        yield Child(process, output, reports, token)


def end(process: subprocess.Popen[bytes]) -> None:
    """Kill the process and, where it had no isolation, whatever it started."""
    if process.returncode is None:
        # Until it is waited for, its id cannot pass to another process.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _pipe(kept: ExitStack, given: ExitStack) -> tuple[IO[bytes], int]:
    ours, theirs = os.pipe()
    given.callback(os.close, theirs)
    return kept.enter_context(os.fdopen(ours, "rb", buffering=0)), theirs


@contextmanager
def _file_of(job: Mapping[str, object]) -> Iterator[IO[bytes]]:
    """A file, since writing to a pipe would block for as long as the child did not read."""
    with tempfile.TemporaryFile() as file:
        file.write(json.dumps(job).encode())
        file.seek(0)
        yield file


def _command(method: str | None, scratch: str) -> list[str]:
    # -S keeps .pth files from running, and -P keeps the script's folder off the path.
    python = [sys.executable, "-S", "-P", "-X", "utf8", _BOOT]
    return seatbelt.wrap(python, scratch) if method == SEATBELT else python


def _environment(scratch: str) -> dict[str, str]:
    environment = {
        "HOME": scratch,
        "TMPDIR": scratch,
        "PYTHONHASHSEED": "0",
        # Each arena and each maths thread reserves address space, which is what is limited.
        "MALLOC_ARENA_MAX": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    # Some builds of Python cannot start without it. The child drops it before any code runs.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        environment["LD_LIBRARY_PATH"] = libraries
    return environment
