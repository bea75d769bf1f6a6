"""Strikes a round's faults in volleys, and times the recovery from each volley."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from chaos.cluster import Stuck, in_background, wait_for
from chaos.scene import Plan, Scene
from chaos.strikes import STRIKES

_VOLLEY = 13
_QUICKEST, _SLOWEST = 0.25, 2.0
# A call's own time counts towards the recovery from a killed worker, so it may take only this much.
_SHARE_OF_DEADLINE = 0.05
_CALLS_A_TASK, _WAVES_A_ROUND = 1.4, 15
# The faults are spread over this much of the batch, so that work is left at the last of them.
_SHARE_STRUCK = 0.7


class Fault(NamedTuple):
    kind: str
    is_full: bool
    began: float
    landed: float
    losers: tuple[str, ...]
    flowed: float = 0
    """Seconds from its volley's end, or a worker's death, until the whole window had moved on."""
    recovery: float = 0
    """The same, until every worker had made a new call too."""


def kinds_in(plan: Plan) -> list[str]:
    return plan.only or [kind for kind in STRIKES if plan.namespaces or kind != "cut-off-worker"]


def deal(kinds: list[str], count: int, random: Random) -> list[list[str]]:
    """`count` faults, with one of every kind if there is room, in volleys."""
    weights = [STRIKES[kind].weight or 1e-9 for kind in kinds]
    dealt = [*kinds, *random.choices(kinds, weights, k=max(0, count - len(kinds)))]
    dealt = random.sample(dealt, count)
    together = [kind for kind in dealt if STRIKES[kind].target]
    volleys = [together[start : start + _VOLLEY] for start in range(0, len(together), _VOLLEY)]
    volleys += [[kind] for kind in dealt if not STRIKES[kind].target]
    return random.sample(volleys, len(volleys))


def inflict(
    scene: Scene, volleys: Sequence[list[str]], random: Random, kill_deadline: float
) -> Iterator[list[Fault]]:
    """The first half of the volleys land under full load, and the rest with idle slots."""
    seconds = [scene.plan.lease * (2 if len(volley) > 1 else 0.7) + 3 for volley in volleys]
    scene.endpoint.provider.turnaround = sum(seconds) / _WAVES_A_ROUND
    for number, volley in enumerate(volleys):
        is_full = 2 * number < len(volleys)
        scene.endpoint.latency = _QUICKEST
        scene.set_load(is_full)
        wait_for("the window to change", partial(scene.has_load, is_full))
        scene.await_share(_SHARE_STRUCK * sum(seconds[:number]) / sum(seconds))
        latency = min(_SLOWEST, _latency_to_last(scene, sum(seconds[number:]), is_full))
        is_timed = volley == ["kill-worker"]
        scene.endpoint.latency = (
            min(latency, _SHARE_OF_DEADLINE * kill_deadline) if is_timed else latency
        )
        faults = _strike(scene, volley, is_full, random)
        flowed, recovery = _recovery(scene, volley, faults[0].landed if is_timed else time.time())
        yield [fault._replace(flowed=flowed, recovery=recovery) for fault in faults]


def finish(scene: Scene) -> None:
    """Returns once the batches have ended, and the client has written the results and left."""
    scene.endpoint.latency = scene.endpoint.provider.turnaround = 0
    scene.set_load(is_full=True)
    for batch in scene.workload.kept:
        scene.await_share(1, batch)
    wait_for("the client to leave", lambda: scene.cluster.processes["client"].is_done)


def _latency_to_last(scene: Scene, seconds: float, is_full: bool) -> float:
    """How slowly the endpoint must answer, for work to last this long."""
    plan, total = scene.plan, len(scene.workload.batches[scene.workload.direct])
    calls = max(1, (_SHARE_STRUCK - scene.share_done()) * total * _CALLS_A_TASK)
    return max(_QUICKEST, seconds * min(plan.window(is_full), plan.workers * plan.slots) / calls)


def _strike(scene: Scene, volley: list[str], is_full: bool, random: Random) -> list[Fault]:
    """Each target's faults come one after another, on a thread of its own."""

    def in_turn(kinds: list[str], random: Random) -> list[Fault]:
        faults = []
        for kind in kinds:
            time.sleep(random.uniform(0, 2 if len(volley) > 1 else 0.5))
            scene.require_running()
            began = time.time()
            faults.append(Fault(kind, is_full, began, *STRIKES[kind].inflict(scene, random)))
        return faults

    by_target = defaultdict[str | None, list[str]](list)
    for kind in volley:
        by_target[STRIKES[kind].target].append(kind)
    jobs = [partial(in_turn, kinds, Random(random.random())) for kinds in by_target.values()]
    return [fault for thread in list(map(in_background, jobs)) for fault in thread.result()]


def _recovery(scene: Scene, volley: list[str], since: float) -> tuple[float, float]:
    """The times that the slowest took, so that none can hide behind the rest."""
    waiting, ended = scene.steps().items(), time.time()

    def flows() -> bool:
        nonlocal waiting
        scene.require_running()
        waiting &= scene.steps().items()
        return not waiting

    try:
        wait_for(f"work to flow after {', '.join(volley)}", flows)
        flowed = time.time() - since
        wait_for("every worker to call", lambda: flows() and not scene.silent_workers(ended))
    except Stuck as error:
        silent = scene.silent_workers(ended)
        raise Stuck(f"{error} Stuck: {sorted(waiting)}. Silent: {silent}.") from None
    return flowed, time.time() - since
