"""Each kind of fault. A function returns when its fault ends, and says what it may have cost."""

import shutil
import signal
import time
from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

from chaos.cluster import OUR_NAME, wait_for
from chaos.scene import Scene
from reflexq.workers.queues import ROLES, queue_of

_DOWN_SECONDS = 1
_PAST_LEASE_SECONDS = 3


class Blow(NamedTuple):
    landed: float
    """A time by which the fault had certainly taken hold."""
    losers: tuple[str, ...] = ()
    """The workers whose calls in flight it may waste. Most faults have no right to any."""


def kill_worker(scene: Scene, random: Random) -> Blow:
    victim = _calling_worker(scene, random)
    return Blow(_kill(scene, victim), (victim,))


def stall_worker(scene: Scene, random: Random) -> Blow:
    """By default for longer than it takes to find a dead one, and yet it may lose nothing."""
    return Blow(_freeze(scene, _calling_worker(scene, random), scene.plan.lease / 2))


def freeze_worker(scene: Scene, random: Random) -> Blow:
    victim = _calling_worker(scene, random)
    return Blow(_freeze(scene, victim, scene.plan.lease + _PAST_LEASE_SECONDS), (victim,))


def cut_off_worker(scene: Scene, random: Random) -> Blow:
    victim = _calling_worker(scene, random)
    with scene.machines[victim].cut_off():
        landed = time.time()
        time.sleep(3 * scene.plan.lease)
    return Blow(landed, (victim,))


def kill_redis(scene: Scene, _: Random, seconds: float = _DOWN_SECONDS) -> Blow:
    landed = _kill(scene, "redis", seconds)
    wait_for("Redis to come back", scene.cluster.redis.ping)
    return Blow(landed, tuple(scene.workers))


def redis_outage(scene: Scene, random: Random) -> Blow:
    return kill_redis(scene, random, scene.plan.outage)


def fail_over(scene: Scene, _: Random) -> Blow:
    scene.cluster.fail_over(read_only_seconds=_DOWN_SECONDS)
    return Blow(time.time(), tuple(scene.workers))


def drop_connections(scene: Scene, _: Random) -> Blow:
    """Every connection to Redis, and every one to the endpoint."""
    redis: Any = scene.cluster.redis
    for client in redis.client_list():
        if client["name"] != OUR_NAME:
            redis.client_kill_filter(_id=client["id"])
    scene.endpoint.drop_connections()
    return Blow(time.time(), tuple(scene.workers))


def kill_chroma(scene: Scene, _: Random) -> Blow:
    landed = _kill(scene, "chroma")
    wait_for("Chroma to come back", scene.chroma_answers)
    return Blow(landed)


def delete_chroma(scene: Scene, _: Random) -> Blow:
    """From under the running server, which is then killed."""
    shutil.rmtree(scene.cluster.home("chroma") / "chroma", ignore_errors=True)
    time.sleep(_DOWN_SECONDS)
    chroma = scene.cluster.processes["chroma"]
    chroma.kill()
    shutil.rmtree(scene.cluster.home("chroma"))
    chroma.start()
    wait_for("Chroma to come back", scene.chroma_answers)
    return Blow(time.time())


def kill_beat(scene: Scene, _: Random) -> Blow:
    pulse = scene.cluster.home("beat") / "run" / "beat.alive"
    return _restart(scene, "beat", lambda landed: pulse.exists() and pulse.stat().st_mtime > landed)


def kill_client(scene: Scene, _: Random) -> Blow:
    log = scene.cluster.processes["client"].log
    written = log.stat().st_size
    return _restart(scene, "client", lambda _: b"Resuming batch" in log.read_bytes()[written:])


def lose_messages(scene: Scene, _: Random) -> Blow:
    for _ in range(scene.plan.slots):
        _take_message(scene)
    return Blow(time.time())


def double_messages(scene: Scene, _: Random) -> Blow:
    """Two copies at once, which race for the step, and a third when they are stale."""
    taken = []
    for _ in range(scene.plan.slots):
        queue, message = _take_message(scene)
        scene.redis.rpush(queue, message, message)
        taken.append((queue, message))
    time.sleep(_DOWN_SECONDS)
    for queue, message in taken:
        scene.redis.lpush(queue, message)
    return Blow(time.time())


def long_step(scene: Scene, _: Random) -> Blow:
    """One call outlasts its lease."""
    hold = scene.endpoint.hold_next()
    try:
        wait_for("a call to hold", hold.caught.is_set)
        time.sleep(scene.plan.lease + _PAST_LEASE_SECONDS)
    finally:
        hold.released.set()
    return Blow(time.time())


def _calling_worker(scene: Scene, random: Random) -> str:
    """Returns as it makes a call, so that the fault has a reply to waste."""
    victim, now = random.choice(scene.workers), time.time()
    wait_for(f"{victim} to call", lambda: victim not in scene.silent_workers(since=now))
    return victim


def _kill(scene: Scene, name: str, seconds: float = _DOWN_SECONDS) -> float:
    process = scene.cluster.processes[name]
    process.kill()
    landed = time.time()
    time.sleep(seconds)
    process.start()
    return landed


def _restart(scene: Scene, name: str, is_back: Callable[[float], bool]) -> Blow:
    """If it finds Redis away as it starts, it rightly exits, and is started again."""
    crashes = scene.cluster.processes[name].crashes
    unprovoked, landed = len(crashes), _kill(scene, name)
    wait_for(f"the {name} to come back", lambda: is_back(landed))
    del crashes[unprovoked:]
    return Blow(landed)


def _freeze(scene: Scene, name: str, seconds: float) -> float:
    scene.cluster.processes[name].signal(signal.SIGSTOP)
    landed = time.time()
    time.sleep(seconds)
    scene.cluster.processes[name].signal(signal.SIGCONT)
    return landed


def _take_message(scene: Scene) -> tuple[str, str]:
    """As one more consumer, since the queues are empty while any slot is idle."""
    queues, taken = [queue_of(role) for role in ROLES], []

    def take() -> bool:
        taken.append(scene.redis.brpop(queues, timeout=4))
        return taken[-1] is not None

    wait_for("a message", take)
    return taken[-1]


class Strike(NamedTuple):
    inflict: Callable[[Scene, Random], Blow]
    target: str | None
    """Faults on different targets overlap. One with none comes alone, so that it can be judged."""
    weight: int
    """A round has one of every kind, and the rest of its faults are drawn by this."""


STRIKES = {
    "kill-worker": Strike(kill_worker, None, 5),
    "stall-worker": Strike(stall_worker, None, 1),
    "freeze-worker": Strike(freeze_worker, "worker", 2),
    "cut-off-worker": Strike(cut_off_worker, "worker", 0),
    "kill-redis": Strike(kill_redis, "redis", 4),
    "redis-outage": Strike(redis_outage, "redis", 0),
    "fail-over": Strike(fail_over, "redis", 0),
    "drop-connections": Strike(drop_connections, "redis", 5),
    "kill-chroma": Strike(kill_chroma, "chroma", 3),
    "delete-chroma": Strike(delete_chroma, "chroma", 0),
    "kill-beat": Strike(kill_beat, "beat", 3),
    "kill-client": Strike(kill_client, "client", 3),
    "lose-messages": Strike(lose_messages, "queues", 5),
    "double-messages": Strike(double_messages, "queues", 4),
    "long-step": Strike(long_step, "endpoint", 1),
}
