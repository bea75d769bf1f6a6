"""Chooses the isolation, and runs one job from start to clean-up."""

import os
import sys
import tempfile
import threading
from collections.abc import Mapping
from functools import cache

from reflexq.pipelines.errors import Blocked, Unavailable
from reflexq.pipelines.sandbox.launch import Job, launch
from reflexq.pipelines.sandbox.limits import LANDLOCK, SEATBELT, Limits
from reflexq.pipelines.sandbox.scratch import scratch_folder
from reflexq.pipelines.sandbox.watch import NotConfined, Outcome, Watch

_CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
# One more than the cores, so that an endless loop on each does not hold up every other check.
_SLOTS = threading.BoundedSemaphore(_CORES + 1)

FORKS = sys.platform == "linux"
"""Whether a job's process comes from a fork server. If not, it is a new interpreter."""


def run_isolated(
    entry: str, arguments: Mapping[str, object], limits: Limits, *, allow_unsandboxed: bool = False
) -> Outcome:
    """Call `entry`, a "module:function", with a `report` function and `arguments` as keywords.

    The module must be in `reflexq.pipelines`, and import only the standard library and others
    like itself. Whatever it passes to `report` comes back in the outcome. If the module has a
    `warm_up` function, its fork server calls that once, to fill caches for every job.
    """
    method = isolation()
    if method is None and not allow_unsandboxed:
        raise Blocked(
            "This machine cannot isolate generated code: that needs Linux 5.13 or later with "
            "Landlock enabled, or macOS. To run the code anyway, with access to your files and "
            "network, set REFLEXQ_ALLOW_UNSANDBOXED=1 for the workers."
        )
    return _run(Job(entry, arguments, limits, method), FORKS)


def run_limited(entry: str, arguments: Mapping[str, object], limits: Limits) -> Outcome:
    """As `run_isolated`, but with limits alone: for our own code on input that may exhaust it."""
    return _run(Job(entry, arguments, limits, None), FORKS)


@cache
def isolation() -> str | None:
    """The name of the isolation that was seen to work on this machine, or None."""
    method = {"linux": LANDLOCK, "darwin": SEATBELT}.get(sys.platform)
    return method if method and _holds(method) else None


def _holds(method: str) -> bool:
    with tempfile.NamedTemporaryFile(prefix="reflexq-probe-") as canary:
        try:
            probe = "reflexq.pipelines.sandbox.probe:probe"
            outcome = _run(Job(probe, {"canary": canary.name}, Limits(), method), forks=False)
        except NotConfined:
            return False
    return outcome.reports == [{"isolated": True}]


def _run(job: Job, forks: bool) -> Outcome:
    try:
        with (
            _SLOTS,
            scratch_folder() as scratch,
            launch(job, scratch, forks) as child,
        ):
            return Watch(child, job.limits, scratch).until_done()
    except OSError as error:
        raise Unavailable(f"Could not start a process for the check: {error}.") from error
