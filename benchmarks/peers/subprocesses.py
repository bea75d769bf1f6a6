"""Each contender runs in a process of its own, which times the batches that it is sent."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import psutil
from chaos.cluster import Stuck, scratch_folder

from peers.lineup import Contender
from peers.workload import Case
from reflexq.stack.redis_binary import fetch_redis
from reflexq.workers.settings.environment import load_settings

_NO_TELEMETRY = {
    "ANONYMIZED_TELEMETRY": "False",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
_BATCH_SECONDS = 900


class Timing(NamedTuple):
    passed: int
    seconds: float
    cpu_seconds: float
    """Of the contender and all its servers and workers, but not the endpoint."""


def isolate_environment() -> None:
    """So that nothing started from here reaches the user's own stack, account or proxy."""
    settings = load_settings()
    programs = os.path.dirname(fetch_redis(settings.home))
    for name in [name for name in os.environ if name.startswith(("REFLEXQ_", "OPENAI_"))]:
        del os.environ[name]
    os.environ.update(_NO_TELEMETRY, no_proxy="127.0.0.1", REFLEXQ_EMBEDDER=settings.embedder)
    os.environ["PATH"] = os.pathsep.join([programs, os.environ["PATH"]])


@contextmanager
def started(contender: Contender, url: str) -> Iterator[Callable[[list[Case], int], Timing]]:
    """Gives a function that runs cases at a concurrency."""
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()

    def run(cases: list[Case], concurrency: int) -> Timing:
        ours.send((cases, concurrency))
        with suppress(EOFError, ConnectionError):
            if ours.poll(_BATCH_SECONDS):
                return Timing(*ours.recv())
        raise Stuck(f"{contender.label} did not finish its batch.")

    with scratch_folder() as folder:
        process = spawning.Process(target=_serve, args=(contender, url, folder, theirs))
        process.start()
        theirs.close()
        try:
            yield run
        except BaseException:
            process.terminate()
            raise
        finally:
            ours.close()
            process.join()


def _serve(contender: Contender, url: str, folder: Path, orders: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    module, _, function = contender.entry.partition(":")
    enter = getattr(import_module(f"peers.{module}"), function)
    with enter(url, folder, **contender.arguments) as run, suppress(EOFError):
        while True:
            cases, concurrency = orders.recv()
            spent, began = cpu_seconds(), time.monotonic()
            passed = run(cases, concurrency)
            orders.send((passed, time.monotonic() - began, cpu_seconds() - spent))


def cpu_seconds() -> float:
    total, this = 0.0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            # The last two of these four are the times of its children that have ended.
            total += sum(process.cpu_times()[:4])
    return total
