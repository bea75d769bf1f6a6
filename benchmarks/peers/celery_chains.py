"""Plain Celery chains on Redis, with a worker of threads for each core and no task events.

The run travels in the messages, and only a task's outcome is stored.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import openai
from celery import Celery, chain
from chaos.cluster import Cluster, Process, wait_for
from redis import Redis

from peers.prompts import to_actor, to_reflector
from peers.workload import ACTOR, MAX_TRIALS, REFLECTOR, Case, Runner

_OUTCOMES = "outcomes"
_WORKERS = 2

app = Celery("chains")
app.conf.update(task_ignore_result=True, task_acks_late=True)


@contextmanager
def contender(url: str, folder: Path) -> Iterator[Runner]:
    with Cluster(folder) as cluster:
        os.environ.update(CELERY_BROKER_URL=cluster.redis_url, MODEL_URL=url)
        slots = 0

        def run(cases: Sequence[Case], concurrency: int) -> int:
            nonlocal slots
            if slots != concurrency:
                _restart_workers(cluster, slots := concurrency)
            for case in cases:
                chain(act.s("", case), evaluate.s(case, 1)).delay()
            return sum(_next_outcome(cluster.redis) for _ in cases)

        yield run


def _restart_workers(cluster: Cluster, slots: int) -> None:
    """The warm-up before each timed batch pays for this."""
    for name in (f"worker{number}" for number in range(_WORKERS)):
        if name in cluster.processes:
            cluster.processes[name].kill()
        command = [sys.executable, "-m", "celery", f"--workdir={Path(__file__).parents[1]}"]
        command += [f"--app={__name__}", "worker", "--pool=threads"]
        command += [f"--concurrency={max(1, slots // _WORKERS)}", f"--hostname={name}"]
        command += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        log = cluster.folder / "logs" / f"{name}.log"
        cluster.processes[name] = Process(command, os.environ, log)
    wait_for("Celery's workers", lambda: len(app.control.ping(limit=_WORKERS)) == _WORKERS)


def _next_outcome(redis: Any) -> int:
    while (found := redis.blpop([_OUTCOMES], 1)) is None:
        pass
    return int(found[1])


@app.task
def act(reflection: str, case: list[Any]) -> str:
    return _ask(ACTOR, to_actor(Case(*case), reflection))


@app.task
def evaluate(answer: str, case: list[Any], trial: int) -> None:
    passed = answer == Case(*case).expected
    if passed or trial == MAX_TRIALS:
        _redis().rpush(_OUTCOMES, int(passed))
    else:
        chain(reflect.s(answer, case), act.s(case), evaluate.s(case, trial + 1)).delay()


@app.task
def reflect(answer: str, case: list[Any]) -> str:
    return _ask(REFLECTOR, to_reflector(Case(*case), answer))


def _ask(model: str, text: str) -> str:
    completions = _client().chat.completions
    reply = completions.create(model=model, messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content or ""


@cache
def _client() -> openai.OpenAI:
    return openai.OpenAI(base_url=os.environ["MODEL_URL"], api_key="none")


@cache
def _redis() -> Redis:
    return Redis.from_url(os.environ["CELERY_BROKER_URL"], max_connections=1024)
