"""Scripted model: how soon is a harmful lesson retired, and how seldom a helpful one?

    python benchmarks/retirement.py

First one batch runs through the real stack, 4 tasks at a time, with an imported lesson that makes
the script fail. Then the rules for holdouts and retirement run alone, 100 times for each effect,
with outcomes drawn at random and 4 trials in flight.
"""

import secrets
from collections import Counter, deque
from random import Random
from statistics import median

from task_kinds import KINDS

from reflexq import Client
from reflexq.memory.evidence.choices import Chooser, read_tallies
from reflexq.memory.evidence.credit import credit, credit_to_aids
from reflexq.memory.evidence.holdouts import Recall, hold_out
from reflexq.memory.lesson import Evidence, Lesson, state_of
from reflexq.pipelines.records import Run, Trial
from reflexq.testing import Request, ScriptedEndpoint

HARMFUL = "Amounts go in whole euros."
IN_FLIGHT, RUNS, TRIALS = 4, 100, 500
PASS_RATES = [(0, 1), (0.1, 0.9), (0.3, 0.8), (0.5, 0.5), (0.6, 0.5), (0.3, 0.15), (0.95, 0.2)]


def script(request: Request) -> str:
    if request.model == "reflector":
        return "Be more careful."  # Too vague to be shared, so nothing takes the lesson's place.
    return "wrong" if HARMFUL in request.text else "right"


def through_the_stack() -> None:
    random, namespace = Random(0), f"retirement-{secrets.token_hex(4)}"
    tasks = [{"prompt": KINDS[0].prompt(random), "expected": "right"} for _ in range(200)]
    with ScriptedEndpoint(script, latency=0.05) as endpoint, Client() as client:
        memory = client.memory(namespace)
        lesson = memory.add(HARMFUL, KINDS[0].prompt(random))
        models = {"model": "actor", "reflector_model": "reflector", "base_url": endpoint.url}
        status = client.submit(tasks, namespace=namespace, concurrency=IN_FLIGHT, **models).wait()
        spoilt = status.total - status.passed_by_trial[0]
        print(f"Real stack: it is {memory.get(lesson.id).state}, and spoilt {spoilt} first trials.")


def simulate(with_it: float, without_it: float, random: Random) -> int | None:
    """How many trials were shown the lesson before it was retired, if it ever was."""
    own, whole, in_flight = Counter[str](), Counter[str](), deque[Run]()
    for _ in range(TRIALS):
        evidence = Evidence(**own)
        if state_of("candidate", evidence) == "retired":
            return evidence.shown + sum(bool(run.trials[0].lessons) for run in in_flight)
        lesson = Lesson(id="it", text="", evidence=evidence)
        recall = hold_out(Recall(shown=[lesson]), Chooser(read_tallies(whole), random))
        passed = random.random() < (with_it if recall.shown else without_it)
        in_flight.append(Run(trials=[recall.noted_on(Trial(answer="", passed=passed))]))
        if len(in_flight) == IN_FLIGHT:
            run = in_flight.popleft()
            own.update(count for _, count in credit(run))
            whole.update(credit_to_aids(run))
    return None


def main() -> None:
    through_the_stack()
    for with_it, without_it in PASS_RATES:
        runs = (simulate(with_it, without_it, Random(seed)) for seed in range(RUNS))
        shown = [count for count in runs if count is not None]
        when = f", after {median(shown):.0f} trials (at most {max(shown)})" if shown else ""
        rates = f"{with_it:.0%} pass with it and {without_it:.0%} without"
        print(f"Simulated, {rates}: retired in {len(shown)} of {RUNS} runs{when}.")


if __name__ == "__main__":
    main()
