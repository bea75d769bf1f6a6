"""Scripted model: how fast is a large batch submitted, and in how much memory?

    python benchmarks/submit.py [--tasks 1000000] [--source generator file] [--checks expected]

Each source is submitted by a fresh process to a Redis of its own, with the log on disk as in use.
The time is the whole of `Client.submit`. Then a worker starts, and the queues and the status are
watched while 5,000 tasks run. A task's cost is the processor time of Redis and the worker, and is
set against its cost in a batch of 10,000. It exits with 1 if a target is missed. Rates are also
given by the client's CPU time, which a busy machine changes less.
"""

import argparse
import json
import multiprocessing
import resource
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from chaos.cluster import Cluster, scratch_folder, wait_for
from peers.subprocesses import cpu_seconds

from reflexq import Client
from reflexq.testing import ScriptedEndpoint

LEAST_RATE, MOST_MEGABYTES, MOST_STATUS_MS, MOST_COST = 20_000, 300, 50, 1.2
CONCURRENCY, WARM_UP_TASKS, WATCHED_TASKS, SMALL_BATCH = 64, 500, 5000, 10_000
CHECKS: dict[str, Callable[[int], dict[str, Any]]] = {
    "expected": lambda row: {"expected": row * 100},
    "repeated": lambda row: {"check": {"type": "regex", "pattern": r"^\d+$"}},
    "distinct": lambda row: {"check": {"type": "match", "answer": row * 100, "mode": "number"}},
}


class Submission(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


class Running(NamedTuple):
    messages: int
    """The most that were in the broker's queues."""
    status_ms: float
    task_ms: float


def tasks(count: int, checks: str) -> Iterator[dict[str, Any]]:
    for row in range(count):
        prompt = f"Charge {row} dollars to the card. Give the amount as the payment API takes it."
        yield {"id": f"t{row}", "prompt": prompt, **CHECKS[checks](row)}


def submit(url: str, model_url: str, file: Path | None, count: int, checks: str) -> Submission:
    options = {"model": "scripted", "base_url": model_url, "memory": "own", "max_trials": 1}
    options |= {"batch_id": "large", "concurrency": CONCURRENCY}
    with Client(redis_url=url) as client:
        started, cpu = time.perf_counter(), time.process_time()
        client.submit(file or tasks(count, checks), **options)
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Submission(seconds, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10))


def watch(cluster: Cluster, count: int) -> Running:
    redis, lengths, times = cluster.redis, [], []
    cluster.add("worker", "worker")
    with Client(redis_url=cluster.redis_url) as client:
        batch = client.batch("large")
        if (total := batch.status().total) != count:
            sys.exit(f"FAILED. The batch has {total} tasks, and not {count}.")

        def has_run(wanted: int) -> bool:
            lengths.append(sum(map(redis.llen, redis.scan_iter("reflexq.*", 1000, "list"))))
            started, done = time.perf_counter(), batch.status().done
            times.append(1000 * (time.perf_counter() - started))
            return done >= wanted

        def spent_after(wanted: int) -> tuple[int, float]:
            wait_for("the tasks to end", partial(has_run, wanted))
            return batch.status().done, cpu_seconds() - time.process_time()

        first, before = spent_after(WARM_UP_TASKS)
        last, after = spent_after(first + WATCHED_TASKS)
    return Running(max(lengths), statistics.median(times), 1000 * (after - before) / (last - first))


def measure(source: str, count: int, checks: str) -> tuple[Submission, Running]:
    with scratch_folder() as folder, ScriptedEndpoint("100") as model, Cluster(folder) as cluster:
        file = folder / "tasks.jsonl" if source == "file" else None
        if file:
            with file.open("w") as lines:
                lines.writelines(f"{json.dumps(task)}\n" for task in tasks(count, checks))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            found = fresh.submit(submit, cluster.redis_url, model.url, file, count, checks).result()
        return found, watch(cluster, count)


def meets_targets(source: str, count: int, checks: str) -> bool:
    _, small = measure(source, SMALL_BATCH, checks)
    found, large = measure(source, count, checks)
    rate, cost = count / found.seconds, large.task_ms / small.task_ms
    print(
        f"{count:,} tasks from a {source}: {rate:,.0f} a second ({count / found.cpu_seconds:,.0f} "
        f"by CPU time), client {found.megabytes:.0f} MB, at most {large.messages} messages queued, "
        f"status in {large.status_ms:.1f} ms, {large.task_ms:.2f} ms a task, which is {cost:.2f} "
        f"of that in a batch of {SMALL_BATCH:,}"
    )
    is_lean = found.megabytes < MOST_MEGABYTES and large.messages <= CONCURRENCY
    return is_lean and rate >= LEAST_RATE and large.status_ms < MOST_STATUS_MS and cost <= MOST_COST


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sources = ["generator", "file"]
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--source", nargs="+", choices=sources, default=sources)
    parser.add_argument("--checks", choices=CHECKS, default="expected")
    given = parser.parse_args()
    if given.tasks < SMALL_BATCH:
        parser.error(f"--tasks must be {SMALL_BATCH} or more")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    met = [meets_targets(source, given.tasks, given.checks) for source in given.source]
    if not all(met):
        sys.exit("FAILED. A target was missed.")


if __name__ == "__main__":
    main()
