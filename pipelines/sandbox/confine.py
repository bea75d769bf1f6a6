"""Confines the calling process for good, however it was started. It must have one thread."""

import _thread
import math
import os
import resource
import signal
import sys
import time
from contextlib import suppress

from reflexq.pipelines.sandbox import landlock, linux, seccomp
from reflexq.pipelines.sandbox.limits import LANDLOCK, MB, Limits

# The default of 8 MB would let a hundred threads use up the memory limit.
_THREAD_STACK = 2 * MB


def confine(method: str | None, limits: Limits, readable: list[str], parent: int) -> None:
    """The current directory becomes the scratch folder. The process ends when `parent` does."""
    _thread.stack_size(_THREAD_STACK)
    if method == LANDLOCK:
        linux.drop_privileges()
        linux.die_with(parent)
        landlock.restrict(readable, scratch=os.getcwd())
        seccomp.restrict()
    else:
        _thread.start_new_thread(_end_group_with, (parent,))
    _limit(limits)


def _end_group_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def _limit(limits: Limits) -> None:
    # SIGPROF is punctual, and a handler can report where the code was. RLIMIT_CPU is the backstop.
    signal.setitimer(signal.ITIMER_PROF, limits.cpu_seconds)
    cpu_seconds = math.ceil(time.process_time() + limits.cpu_seconds + 0.5)
    _lower(resource.RLIMIT_CPU, cpu_seconds, grace=1)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    _lower(resource.RLIMIT_FSIZE, limits.disk_mb * MB)
    _lower(resource.RLIMIT_NOFILE, limits.open_files)
    _lower(resource.RLIMIT_CORE, 0)
    # macOS refuses a limit below the hundreds of gigabytes that it maps into every process.
    with suppress(*([ValueError] if sys.platform == "darwin" else [])):
        _lower(resource.RLIMIT_AS, limits.memory_mb * MB)


def _lower(kind: int, limit: int, grace: int = 0) -> None:
    ceiling = resource.getrlimit(kind)[1]
    hard = limit + grace if ceiling == resource.RLIM_INFINITY else min(limit + grace, ceiling)
    resource.setrlimit(kind, (min(limit, hard), hard))
