"""Scripted model: does a batch that is sorted by kind pay for each mistake only once?

    python benchmarks/scouts.py [--tasks 2000] [--concurrency 64] [--latency 1]

Each of 20 kinds needs one lesson. The script is right only when the prompt holds that lesson, so
this measures admission and recall, and says nothing of a model. Each arm starts a stack of its own
in the same REFLEXQ_HOME, and is timed from submission, with the embedder still to load.
"""

import argparse
import re
import secrets
import time
from random import Random
from typing import Any

from task_kinds import KINDS

from reflexq import Client, Task
from reflexq.testing import Request, ScriptedEndpoint

ARMS: dict[str, dict[str, Any]] = {
    "retrieved": {},
    "retrieved, in file order": {"scouts": False},
    "own": {"memory": "own"},
}


def sorted_tasks(count: int) -> list[Task]:
    random = Random(0)
    kinds = [KINDS[row * len(KINDS) // count] for row in range(count)]
    # The script learns the kind from `system`, which is not embedded.
    return [Task(prompt=kind.prompt(random), system=kind.name, expected="right") for kind in kinds]


def script_for(tasks: list[Task]) -> Any:
    rules = {kind.name: kind.rule for kind in KINDS}
    rule_for_prompt = {task.prompt: rules[task.system or ""] for task in tasks}

    def script(request: Request) -> str:
        if request.model == "reflector":
            prompt = re.findall(r"^Task: (.*)", request.text, re.MULTILINE)[-1]
            return f"Reflection: I broke a rule.\nLesson: {rule_for_prompt[prompt]}"
        return "right" if rules[request.messages[0]["content"]] in request.text else "wrong"

    return script


def measure(arm: str, tasks: list[Task], concurrency: int, latency: float) -> float:
    options = {"model": "actor", "reflector_model": "reflector", "concurrency": concurrency}
    options |= {"namespace": f"scouts-{secrets.token_hex(4)}", **ARMS[arm]}
    with ScriptedEndpoint(script_for(tasks), latency) as endpoint, Client() as client:
        batch = client.submit(tasks, base_url=endpoint.url, **options)
        started = time.monotonic()
        status = batch.wait()
        seconds = time.monotonic() - started
    missed, calls = status.total - status.passed_by_trial[0], len(endpoint.requests)
    print(
        f"{arm}: {missed} failed their first trial ({missed / status.total:.1%}), "
        f"{status.passed} passed, {calls} calls, {seconds:.1f} s"
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--latency", type=float, default=1)
    parser.add_argument("--arm", action="append", choices=ARMS)
    given = parser.parse_args()
    tasks = sorted_tasks(given.tasks)
    seconds = {
        arm: measure(arm, tasks, given.concurrency, given.latency) for arm in given.arm or ARMS
    }
    if {"own", "retrieved"} <= seconds.keys():
        print(f"Retrieved is {seconds['own'] / seconds['retrieved']:.2f} times as fast as own.")


if __name__ == "__main__":
    main()
