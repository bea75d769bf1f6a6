"""Scripted model: how fast is a large batch submitted, and in how much memory?

    python benchmarks/submit.py [--tasks 1000000] [--source generator file] [--checks expected]

Each source is submitted by a fresh process to a Redis of its own, with the log on disk as in use.
The time is the whole of `Client.submit`. No worker runs, so the queues show all that is admitted.
It exits with 1 if a target is missed. Rates are also given by the client's CPU time, which a busy
machine changes less.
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
from pathlib import Path
from typing import Any, NamedTuple

from chaos.cluster import Cluster, scratch_folder
from redis import Redis

from reflexq import Client

LEAST_RATE, MOST_MEGABYTES, MOST_STATUS_MS = 20_000, 300, 50
CONCURRENCY = 64
CHECKS: dict[str, Callable[[int], dict[str, Any]]] = {
    "expected": lambda row: {"expected": row * 100},
    "repeated": lambda row: {"check": {"type": "regex", "pattern": r"^\d+$"}},
    "distinct": lambda row: {"check": {"type": "match", "answer": row * 100, "mode": "number"}},
}


class Figures(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    status_ms: float


def tasks(count: int, checks: str) -> Iterator[dict[str, Any]]:
    for row in range(count):
        prompt = f"Charge {row} dollars to the card. Give the amount as the payment API takes it."
        yield {"id": f"t{row}", "prompt": prompt, **CHECKS[checks](row)}


def submit(url: str, file: Path | None, count: int, checks: str) -> Figures:
    options = {"model": "scripted", "base_url": "http://127.0.0.1/v1", "memory": "own"}
    with Client(redis_url=url) as client:
        started, cpu = time.perf_counter(), time.process_time()
        batch = client.submit(file or tasks(count, checks), concurrency=CONCURRENCY, **options)
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        if (total := batch.status().total) != count:
            raise RuntimeError(f"The batch has {total} tasks, and not {count}.")
        status_ms = statistics.median(milliseconds(batch.status) for _ in range(21))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Figures(seconds, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10), status_ms)


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def queued(url: str) -> int:
    with Redis.from_url(url) as redis:
        return sum(redis.llen(queue) for queue in redis.scan_iter("reflexq.*", _type="list"))


def measure(source: str, count: int, checks: str) -> bool:
    with scratch_folder() as folder, Cluster(folder) as cluster:
        file = folder / "tasks.jsonl" if source == "file" else None
        if file:
            with file.open("w") as lines:
                lines.writelines(f"{json.dumps(task)}\n" for task in tasks(count, checks))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            found = fresh.submit(submit, cluster.redis_url, file, count, checks).result()
        messages = queued(cluster.redis_url)
    rate = count / found.seconds
    print(
        f"{count:,} tasks from a {source}: {rate:,.0f} a second ({count / found.cpu_seconds:,.0f} "
        f"by CPU time), client {found.megabytes:.0f} MB, {messages} messages queued, "
        f"status in {found.status_ms:.1f} ms"
    )
    is_lean = found.megabytes < MOST_MEGABYTES and messages <= CONCURRENCY
    return is_lean and rate >= LEAST_RATE and found.status_ms < MOST_STATUS_MS


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sources = ["generator", "file"]
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--source", nargs="+", choices=sources, default=sources)
    parser.add_argument("--checks", choices=CHECKS, default="expected")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    met = [measure(source, given.tasks, given.checks) for source in given.source]
    if not all(met):
        sys.exit("FAILED. A target was missed.")


if __name__ == "__main__":
    main()
