"""The sandboxed process's side of a job: confine itself, then call the entry point."""

import json
import os
import site
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from reflexq.pipelines.sandbox.confine import confine
from reflexq.pipelines.sandbox.limits import Limits

Entry = Callable[..., None]


def run_job(entry: Entry, channel: int, parent: int) -> NoReturn:
    """The job is on standard input, and reports go to `channel`."""
    job = json.loads(sys.stdin.buffer.read())
    _look_like_a_script(job["packages"], job["scratch"])
    confine(job["method"], Limits(*job["limits"]), job["readable"], parent)
    report = _reporter(channel, job["token"])
    report()
    entry(report, **job["arguments"])
    with suppress(Exception):
        sys.stdout.flush()
    # A normal exit would wait for the code's threads, and run its exit handlers.
    os._exit(0)


def _look_like_a_script(packages: list[str], scratch: str) -> None:
    with open(os.devnull, "rb", buffering=0) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.chdir(scratch)
    os.environ["HOME"] = os.environ["TMPDIR"] = scratch
    os.environ.pop("LD_LIBRARY_PATH", None)
    sys.argv[:] = ["answer.py"]
    sys.path += [*packages, scratch]
    sys.dont_write_bytecode = True
    site.setquit()


def _reporter(channel: int, token: str) -> Callable[..., None]:
    # Bound now, since tests may mock `json` or `os`.
    encode, write = json.JSONEncoder().encode, os.write

    def report(**fields: object) -> None:
        line = f"\n{token}{encode(fields)}\n".encode()
        while line:
            line = line[write(channel, line) :]

    return report
