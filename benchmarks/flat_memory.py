"""Scripted model: do a worker's memory and a task's time stay flat over a long run?

    python benchmarks/flat_memory.py [--tasks 100000] [--wrong-every 1] [--memory own]

Tasks run with no latency, on one worker for each role, and each leaves an example. One in every
--wrong-every is wrong, reflected on and then right, and leaves a lesson of its own too. Anonymous
memory is read every second. The first tenth of the tasks is the warm-up, in which threads start and
caches fill. The second half of it is timed against the last twentieth. It exits with 1 if that time
grows by over 20%, if after the warm-up any worker ever holds over 20% more or less than it did then
(10% with no shared memory), or if a worker restarts, which would hide a leak.
"""

import argparse
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil
from chaos.cluster import START_SECONDS, Cluster, scratch_folder
from embedder_alone import texts_a_second
from peers.subprocesses import cpu_seconds

from reflexq import Batch, Client, Task
from reflexq.local_model.chat_server import ChatServer, Reply, Request, text_of
from reflexq.workers.queues import ROLES

WARM_UP = 0.1
TOLERANCE = 0.2


@contextmanager
def endpoint(wrong_every: int) -> Iterator[ChatServer]:
    """Unlike `ScriptedEndpoint`, it keeps no request. No two replies are alike, so caches fill."""

    def answer(request: Request) -> Reply:
        text = " ".join(map(text_of, request.messages))
        row = re.findall(r"Charge (\d+) dollars", text)[-1]
        if request.model == "reflector":
            return Reply(f"Lesson: Book {row}x takes cents.\nReflection: Slip {row}.", 90, 9)
        is_retry = "Your last answer was" in text_of(request.messages[-1])
        is_right = is_retry or int(row) % wrong_every
        return Reply(f"{'done' if is_right else 'botched'} {row}", 90, 9)

    server = ChatServer(answer, model="scripted")
    server.start()
    try:
        yield server
    finally:
        server.stop()


def tasks(count: int) -> Iterator[Task]:
    for row in range(count):
        yield Task(prompt=f"Charge {row} dollars to the card.", expected=f"done {row}")


def anonymous_megabytes(worker: psutil.Process) -> float:
    """Mapped files are left out: the kernel drops their pages at will, which could hide a leak."""
    memory = worker.memory_info()
    return (memory.rss - memory.shared) / 2**20


class Reading(NamedTuple):
    done: int
    seconds: float
    cpu_seconds: float
    """Of the workers and the servers."""
    megabytes: dict[str, float]


def watch(batch: Batch, cluster: Cluster) -> list[Reading]:
    workers = {role: psutil.Process(cluster.processes[role].pid) for role in ROLES}
    readings: list[Reading] = []
    done, moved = 0, time.monotonic()
    while True:
        time.sleep(1)
        if crashes := cluster.crashes():
            sys.exit(f"FAILED. {crashes[0]}")
        status, now = batch.status(), time.monotonic()
        sizes = {role: anonymous_megabytes(worker) for role, worker in workers.items()}
        readings.append(Reading(status.done, now, cpu_seconds() - time.process_time(), sizes))
        if 10 * status.done // status.total > 10 * done // status.total:
            listed = ", ".join(f"{role} {size:.1f} MB" for role, size in sizes.items())
            print(f"{status.done} tasks: {listed}", file=sys.stderr)
        if status.settled:
            return readings
        if status.done > done:
            done, moved = status.done, now
        elif now - moved > START_SECONDS:
            sys.exit(f"FAILED. The batch is stuck at {done} tasks.")


def unsteady_roles(readings: list[Reading], tolerance: float) -> Iterator[str]:
    warm = [one.megabytes for one in readings if one.done >= WARM_UP * readings[-1].done]
    for role in ROLES:
        sizes = [reading[role] for reading in warm]
        change = max((size / sizes[0] - 1 for size in sizes), key=abs)
        print(
            f"{role}: {sizes[0]:.1f} MB after the warm-up, {sizes[-1]:.1f} MB at the end, "
            f"{change:+.1%} at the furthest"
        )
        if abs(change) > tolerance:
            yield f"the {role}'s memory"


def seconds_a_task(readings: list[Reading], until: float) -> float:
    """Over the twentieth of the batch that ends at this share of it."""
    total = readings[-1].done
    last = next(one for one in readings if one.done >= until * total)
    earlier = [one for one in readings if one.done <= (until - WARM_UP / 2) * total]
    first = earlier[-1] if earlier else readings[0]
    done = max(1, last.done - first.done)
    seconds, cpu = (last.seconds - first.seconds) / done, last.cpu_seconds - first.cpu_seconds
    print(f"A task at {last.done}: {1000 * seconds:.1f} ms, and {1000 * cpu / done:.1f} ms of CPU")
    return seconds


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
    wrong = len(range(0, given.tasks, given.wrong_every))
    if status.passed_by_trial[:2] != [given.tasks - wrong, wrong]:
        sys.exit(f"FAILED. By trial, the passes are {status.passed_by_trial}.")
    is_shared = given.memory == "retrieved"
    unsteady = list(unsteady_roles(readings, TOLERANCE if is_shared else TOLERANCE / 2))
    if (1 + TOLERANCE) * seconds_a_task(readings, WARM_UP) < seconds_a_task(readings, 1):
        unsteady.append("a task's time")
    if is_shared:
        rate = texts_a_second([task.prompt for task in tasks(min(given.tasks, 500))])
        print(f"The embedder alone: {rate:.1f} of these tasks' prompts a second.")
    if unsteady:
        sys.exit(f"FAILED. These moved too far: {', '.join(unsteady)}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--wrong-every", type=int, default=1)
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--memory", choices=["own", "retrieved"], default="retrieved")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        scratch_folder() as folder,
        endpoint(given.wrong_every) as server,
        Cluster(folder) as cluster,
    ):
        measure(cluster, server.url, given)


if __name__ == "__main__":
    main()
