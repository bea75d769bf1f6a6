"""Scripted models: does the default find the best setting by itself, and escalate once a kind?

    python benchmarks/choices.py [--case distracted|repeating|escalating] [--seed 0]

Each model is a script with one weakness, so this measures the choosing, and says nothing of a real
model. The default and every fixed setting run the same tasks, each in an empty namespace.
"""

import argparse
import re
import secrets
from collections.abc import Callable
from random import Random
from typing import Any

from comparing import print_target
from task_kinds import KINDS, Kind

from reflexq import BatchStatus, Client
from reflexq.testing import Request, ScriptedEndpoint

WRONG = "I cannot tell."
SHOWN: dict[str, dict[str, Any]] = {
    "nothing": {"memory": "own"},
    "examples": {"withhold": False, "max_lessons": 0},
    "lessons": {"withhold": False, "max_examples": 0},
    "both": {"withhold": False},
}
FIXED: dict[str, dict[str, Any]] = {
    **{f"{name}, reflexion": {**shown, "strategy": "reflexion"} for name, shown in SHOWN.items()},
    "nothing, feedback": {"memory": "own", "strategy": "feedback"},
    "nothing, resample": {"strategy": "resample"},
}
_TICKET = re.compile(r"\(ticket (\d+)\)")


def kind_of(ticket: int) -> Kind:
    return KINDS[ticket % len(KINDS)]


def answer_to(ticket: int) -> str:
    return f"{kind_of(ticket).name} job {ticket}"


def make_tasks(count: int) -> list[dict[str, Any]]:
    """Sorted by kind. A pattern is the check, so that no reference is an example."""
    random = Random(0)
    return [
        {
            "prompt": f"{kind_of(ticket).prompt(random)} (ticket {ticket})",
            "check": {"type": "regex", "pattern": f"^{answer_to(ticket)}$"},
        }
        for ticket in sorted(range(count), key=lambda ticket: ticket % len(KINDS))
    ]


def scripted(is_right: Callable[[Request, int], bool]) -> Callable[[Request], str]:
    def script(request: Request) -> str:
        ticket = int(_TICKET.findall(request.text)[-1])
        if request.model == "reflector":
            return f"Lesson: {kind_of(ticket).rule}\nReflection: I should try again."
        if request.model == "strong" or is_right(request, ticket):
            return answer_to(ticket)
        return WRONG

    return script


def luck(request: Request, ticket: int) -> float:
    """The same for the same request, unless it asks for a sample."""
    sampled = request.body.get("temperature") and request.body.get("seed")
    is_retry = "Your last answer" in request.text and request.body.get("seed")
    return Random(f"{ticket} {sampled or is_retry}").random()


def distracted(request: Request, ticket: int) -> bool:
    """Right four times in five, but once in five if it is shown advice."""
    return luck(request, ticket) < (0.2 if "advice" in request.text else 0.8)


def repeating(request: Request, ticket: int) -> bool:
    """Right half the time, but never once it is shown its wrong answer."""
    return WRONG not in request.text and luck(request, ticket) < 0.5


def needs_an_example(request: Request, ticket: int) -> bool:
    return f"{kind_of(ticket).name} job" in request.text


def run(client: Client, script: Any, count: int, **options: Any) -> BatchStatus:
    models = {"model": "cheap", "reflector_model": "reflector"}
    with ScriptedEndpoint(scripted(script)) as endpoint:
        options |= {"base_url": endpoint.url, "namespace": f"choices-{secrets.token_hex(4)}"}
        return client.submit(make_tasks(count), **models, **options).wait()


def against_fixed(client: Client, script: Any, seed: int) -> None:
    outcomes = {}
    for name, options in {"the default": {}, **FIXED}.items():
        status = outcomes[name] = run(client, script, 600, seed=seed + 1, **options)
        print(f"{name}: {status.first_try} first try, {status.passed} passed, ", end="")
        print(f"{status.usage.calls} calls", flush=True)
    ours = outcomes.pop("the default")
    print(*ours.choices, sep="\n")
    name, best = max(outcomes.items(), key=lambda one: (one[1].passed, -one[1].usage.calls))
    behind, calls = (best.passed - ours.passed) / best.total, ours.usage.calls / best.usage.calls
    print_target(f"Within 8 points of {name}", behind <= 0.08, f"{100 * behind:.1f} behind")
    print_target("At most a quarter more calls", calls <= 1.25, f"{calls:.2f} times")


def escalating(client: Client, seed: int) -> None:
    status = run(client, needs_an_example, 1000, seed=seed + 1, escalate_to="strong")
    calls = {model: usage.calls for model, usage in status.usage.by_model.items()}
    print(f"Calls: {calls}", *status.choices, sep="\n")
    print_target("All pass", status.passed == status.total, f"{status.passed} of {status.total}")
    print_target("At most 60 calls to the strong model", calls["strong"] <= 60, calls["strong"])


def main() -> None:
    cases = {"distracted": distracted, "repeating": repeating, "escalating": None}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--case", action="append", choices=cases)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with Client() as client:
        for case in given.case or cases:
            print(f"\n{case}")
            if script := cases[case]:
                against_fixed(client, script, given.seed)
            else:
                escalating(client, given.seed)


if __name__ == "__main__":
    main()
