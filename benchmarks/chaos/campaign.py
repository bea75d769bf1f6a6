"""Strikes one fault after another, and times the recovery from each."""

import time
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from chaos.cluster import START_SECONDS, Stuck, wait_for
from chaos.scene import Scene
from chaos.strikes import STRIKES, Blow


class Fault(NamedTuple):
    kind: str
    is_full: bool
    began: float
    landed: float
    losers: tuple[str, ...]
    recovery: float
    """Seconds from its end until work flowed again."""


def schedule(counts: dict[str, int], random: Random) -> list[tuple[str, bool]]:
    """Each kind is dealt in turn to full load, which comes first, and to idle slots."""
    kinds = random.sample(list(counts), len(counts))
    dealt = [kind for kind in kinds for _ in range(counts[kind])]
    return [
        (kind, is_full)
        for is_full, half in ((True, dealt[::2]), (False, dealt[1::2]))
        for kind in random.sample(half, len(half))
    ]


def inflict(scene: Scene, planned: Sequence[tuple[str, bool]]) -> Iterator[Fault]:
    plan = scene.plan
    for number, (kind, is_full) in enumerate(planned):
        # About how long work will flow during the faults that are left, which it must outlast.
        seconds = (len(planned) - number + 1) * (3 + plan.lease / 2)
        scene.endpoint.pace(seconds, min(plan.window(is_full), plan.workers * plan.slots))
        scene.set_load(is_full)
        time.sleep(scene.random.uniform(0, 0.5))
        scene.require_running()
        began = time.time()
        blow = STRIKES[kind][0](scene)
        yield Fault(kind, is_full, began, blow.landed, blow.losers, _recovery(scene, kind, blow))
    scene.endpoint.pace(0, 0)


def finish(scene: Scene) -> None:
    """Returns once the client has written the results and left."""
    client, done = scene.cluster.processes["client"], 0
    while not client.is_done:
        wait_for(
            "another task to finish",
            lambda before=done: client.is_done or len(scene.witness.finished_rows()) > before,
        )
        done = len(scene.witness.finished_rows())
        time.sleep(1)


def _recovery(scene: Scene, kind: str, blow: Blow) -> float:
    """The time that the slowest took, so that none can hide behind the rest.

    Every task then in the window must end its step, and every worker must make a new call.
    """
    ended = time.time()
    wait_for("Redis to answer", lambda: scene.witness.is_watching and scene.witness.state())
    waiting = scene.witness.steps().items()

    def flows() -> bool:
        nonlocal waiting
        scene.require_running()
        waiting &= scene.witness.steps().items()
        return not waiting and not scene.silent_workers(since=ended) and blow.is_back()

    try:
        wait_for(f"work to flow after {kind}", flows, START_SECONDS / 2)
    except Stuck as error:
        silent = scene.silent_workers(since=ended)
        raise Stuck(f"{error} Stuck: {sorted(waiting)}. Silent: {silent}.") from None
    return time.time() - ended
