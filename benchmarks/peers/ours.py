"""reflexq through `Client`: on the local stack, under Flower, or on workers of a set size."""

import itertools
import os
import secrets
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from chaos.cluster import Cluster, wait_for

from peers import workload
from peers.workload import Case, Runner
from reflexq import Client, Task
from reflexq.stack.child import free_port, is_listening
from reflexq.stack.services import FLOWER_USER
from reflexq.workers.queues import ROLES

WORKER_SLOTS = 32

_LOOPBACK = "127.0.0.1"


def tasks_of(cases: Iterable[Case]) -> Iterator[Task]:
    for case in cases:
        check = {"type": "match", "answer": case.expected, "feedback": case.feedback}
        given = {"check": check} if case.feedback else {"expected": case.expected}
        yield Task(prompt=case.prompt, system=case.system, **given)


def run_batch(
    client: Client, url: str, cases: Sequence[Case], concurrency: int, **options: Any
) -> int:
    """Unless one is named, the batch gets a new namespace, and so starts with no lessons."""
    options |= {"model": workload.ACTOR, "reflector_model": workload.REFLECTOR, "base_url": url}
    options.setdefault("strategy", "reflexion")  # Every contender must make the same calls.
    options.setdefault("namespace", f"run-{secrets.token_hex(4)}")
    batch = client.submit(tasks_of(cases), concurrency=concurrency, **options)
    return sum(result.status == "passed" for result in batch.as_completed())


@contextmanager
def contender(url: str, folder: Path, **options: Any) -> Iterator[Runner]:
    with Client(home=folder) as client:
        yield partial(run_batch, client, url, **options)


@contextmanager
def under_flower(url: str, folder: Path) -> Iterator[Runner]:
    with stack_up(folder) as flower, contender(url, folder, memory="own") as run:
        numbers = itertools.count()

        def sees_every_role() -> bool:
            run([workload.case(next(numbers))], 1)
            seen = " ".join(str(step["name"]) for step in flower.get("/api/tasks").json().values())
            return all(role in seen for role in ROLES)

        wait_for("Flower to turn task events on", sees_every_role)
        yield run


@contextmanager
def on_workers(url: str, folder: Path, workers: int) -> Iterator[Runner]:
    with Cluster(folder) as cluster, Client(redis_url=cluster.redis_url) as client:
        names = [f"worker{number}" for number in range(workers)]
        for name in names:
            cluster.add(name, "worker", "--concurrency", WORKER_SLOTS)
        for name in names:
            wait_for(name, (cluster.home(name) / "run" / "actor.alive").exists)
        yield partial(run_batch, client, url, memory="own")


@contextmanager
def stack_up(home: Path) -> Iterator[httpx2.Client]:
    """Holds `reflexq up`, and gives a client of its Flower."""
    port, password = free_port(), secrets.token_hex(8)
    settings = {"HOME": str(home), "FLOWER_PORT": str(port), "FLOWER_PASSWORD": password}
    environment = os.environ | {f"REFLEXQ_{name}": value for name, value in settings.items()}
    command, login = [sys.executable, "-m", "reflexq", "up"], (FLOWER_USER, password)
    with (
        (home / "up.log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as up,
        httpx2.Client(base_url=f"http://{_LOOPBACK}:{port}", auth=login, timeout=60) as flower,
    ):
        try:
            wait_for("Flower to start", lambda: is_listening(_LOOPBACK, port))
            yield flower
        finally:
            up.terminate()
