"""Stops the local stack from outside, whatever state it is in."""

from psutil import Process  # type: ignore[import-untyped]

from reflexq.pipelines.errors import Blocked
from reflexq.stack.child import GRACE_SECONDS
from reflexq.stack.hold import mark_down
from reflexq.stack.members import (
    members,
    signal_all,
    stop,
    stop_in_order,
    supervisors,
    with_descendants,
)
from reflexq.workers.settings.environment import Settings

# A supervisor pauses the batches, and then gives the workers and the servers their grace in turn.
_SUPERVISOR_SECONDS = 3 * GRACE_SECONDS
_ROUNDS = 5


def stop_stack(settings: Settings) -> bool:
    """Returns whether anything was running."""
    home = settings.home
    # Mark it even if nothing runs, or a client whose stack has crashed would start another.
    mark_down(settings)
    for rounds in range(_ROUNDS + 1):
        leaders = supervisors(home)
        processes = with_descendants([*leaders, *members(home)])
        if not processes:
            return rounds > 0
        mark_down(settings)
        signal_all(processes, Process.resume)  # A frozen process cannot handle SIGTERM.
        stop(leaders, _SUPERVISOR_SECONDS)
        stop_in_order(processes)
    pids = ", ".join(str(process.pid) for process in processes)
    raise Blocked(
        f"These processes of the local stack did not end even when killed: {pids}. "
        f"Check that the disk that holds {home} answers, and run `reflexq down` again."
    )
