"""Scripted model: does a worker's memory stay flat over a long run?

    python benchmarks/flat_memory.py [--tasks 100000] [--memory own]

Each task is wrong, reflected on and then right, with no latency, on one worker for each role.
Anonymous memory is read every second. The first tenth of the tasks is the warm-up, in which threads
start and caches fill. It exits with 1 if, after that, any worker ever holds over 10% more or less
than it did then, or if a worker restarts, which would hide a leak.
"""

import argparse
import itertools
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
from chaos.cluster import START_SECONDS, Cluster, scratch_folder

from reflexq import Batch, Client, Task
from reflexq.local_model.chat_server import ChatServer, Reply, Request, text_of
from reflexq.workers.queues import ROLES

WARM_UP = 0.1
TOLERANCE = 0.1


@contextmanager
def endpoint() -> Iterator[ChatServer]:
    """Unlike `ScriptedEndpoint`, it keeps no request. No two replies are alike, so caches fill."""
    serials = itertools.count()

    def answer(request: Request) -> Reply:
        if request.model == "reflector":
            return Reply(f"Lesson: Amounts go in cents.\nReflection: Slip {next(serials)}.", 90, 9)
        is_retry = "Your last answer was" in text_of(request.messages[-1])
        return Reply(f"{'done' if is_retry else 'botched'} {next(serials)}", 90, 9)

    server = ChatServer(answer, model="scripted")
    server.start()
    try:
        yield server
    finally:
        server.stop()


def tasks(count: int) -> Iterator[Task]:
    for row in range(count):
        check = {"type": "regex", "pattern": "^done"}
        yield Task(prompt=f"Charge {row} dollars to the card.", check=check)


def anonymous_megabytes(worker: psutil.Process) -> float:
    """Mapped files are left out: the kernel drops their pages at will, which could hide a leak."""
    memory = worker.memory_info()
    return (memory.rss - memory.shared) / 2**20


def watch(batch: Batch, cluster: Cluster) -> list[dict[str, float]]:
    """Each role's megabytes, from the end of the warm-up to the end of the batch."""
    workers = {role: psutil.Process(cluster.processes[role].pid) for role in ROLES}
    readings: list[dict[str, float]] = []
    done, moved = 0, time.monotonic()
    while True:
        time.sleep(1)
        if crashes := cluster.crashes():
            sys.exit(f"FAILED. {crashes[0]}")
        status = batch.status()
        reading = {role: anonymous_megabytes(worker) for role, worker in workers.items()}
        if status.done >= WARM_UP * status.total:
            readings.append(reading)
        if 10 * status.done // status.total > 10 * done // status.total:
            sizes = ", ".join(f"{role} {size:.1f} MB" for role, size in reading.items())
            print(f"{status.done} tasks: {sizes}", file=sys.stderr)
        if status.settled:
            return readings
        if status.done > done:
            done, moved = status.done, time.monotonic()
        elif time.monotonic() - moved > START_SECONDS:
            sys.exit(f"FAILED. The batch is stuck at {done} tasks.")


def unsteady_roles(readings: list[dict[str, float]]) -> Iterator[str]:
    for role in ROLES:
        sizes = [reading[role] for reading in readings]
        change = max((size / sizes[0] - 1 for size in sizes), key=abs)
        print(
            f"{role}: {sizes[0]:.1f} MB after the warm-up, {sizes[-1]:.1f} MB at the end, "
            f"{change:+.1%} at the furthest"
        )
        if abs(change) > TOLERANCE:
            yield role


def measure(cluster: Cluster, url: str, given: argparse.Namespace) -> None:
    if given.memory == "retrieved":
        cluster.add("chroma", "serve", "chroma")
    for role in ROLES:
        cluster.add(role, "worker", "--role", role)
    options = {"model": "actor", "reflector_model": "reflector", "memory": given.memory}
    options["strategy"] = "reflexion"  # So that every task takes the same steps.
    options |= {"base_url": url, "concurrency": given.concurrency}
    with Client(redis_url=cluster.redis_url) as client:
        batch, started = client.submit(tasks(given.tasks), **options), time.monotonic()
        readings, status = watch(batch, cluster), batch.status()
    seconds = time.monotonic() - started
    print(f"{status.done} tasks and {status.usage.calls} calls in {seconds:.0f} s.")
    if status.passed_by_trial[1] != given.tasks:
        sys.exit(f"FAILED. Only {status.passed_by_trial[1]} tasks passed their second trial.")
    if unsteady := list(unsteady_roles(readings)):
        sys.exit(f"FAILED. Memory moved by more than {TOLERANCE:.0%}: {', '.join(unsteady)}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--memory", choices=["own", "retrieved"], default="own")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with scratch_folder() as folder, endpoint() as server, Cluster(folder) as cluster:
        measure(cluster, server.url, given)


if __name__ == "__main__":
    main()
