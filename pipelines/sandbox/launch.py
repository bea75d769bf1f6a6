"""Starts the process that will confine itself, and makes sure that it ends."""

import json
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, NamedTuple

from reflexq.pipelines.sandbox.forked import Forked
from reflexq.pipelines.sandbox.interpreter import Fresh
from reflexq.pipelines.sandbox.limits import Limits
from reflexq.pipelines.sandbox.visible import package_folders, readable_paths


class Job(NamedTuple):
    entry: str
    arguments: Mapping[str, object]
    limits: Limits
    method: str | None


class Child(NamedTuple):
    process: Forked | Fresh
    output: IO[bytes]
    reports: IO[bytes]
    token: str
    """Starts each report, so that nothing the code prints or writes is taken for one."""


@contextmanager
def launch(job: Job, scratch: str, forks: bool) -> Iterator[Child]:
    token = secrets.token_hex(16)
    surroundings = {"packages": package_folders(), "readable": readable_paths(), "scratch": scratch}
    with ExitStack() as kept:
        with ExitStack() as given:
            output, output_end = _pipe(kept, given)
            reports, reports_end = _pipe(kept, given)
            # A file, since writing to a pipe would block for as long as the child did not read.
            file = given.enter_context(tempfile.TemporaryFile())
            file.write(json.dumps({**job._asdict(), **surroundings, "token": token}).encode())
            file.seek(0)
            start = (job.entry, file.fileno(), output_end, reports_end)
            process = Forked(*start) if forks else Fresh(*start, job.method, scratch)
            kept.callback(process.end)
        yield Child(process, output, reports, token)


def _pipe(kept: ExitStack, given: ExitStack) -> tuple[IO[bytes], int]:
    ours, theirs = os.pipe()
    given.callback(os.close, theirs)
    return kept.enter_context(os.fdopen(ours, "rb", buffering=0)), theirs
