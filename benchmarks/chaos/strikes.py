"""Each kind of fault. A function returns when its fault ends, and says what it may have cost."""

import shutil
import signal
import time
from collections.abc import Callable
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
    is_back: Callable[[], bool] = lambda: True
    """Whether the process that it struck is at work again, if that is no worker."""


def kill_worker(scene: Scene) -> Blow:
    victim = scene.random.choice(scene.workers)
    return Blow(_kill(scene, victim), (victim,))


def kill_redis(scene: Scene) -> Blow:
    return Blow(_kill(scene, "redis"), tuple(scene.workers))


def redis_outage(scene: Scene) -> Blow:
    return Blow(_kill(scene, "redis", scene.plan.outage), tuple(scene.workers))


def kill_chroma(scene: Scene) -> Blow:
    return Blow(_kill(scene, "chroma"), is_back=scene.chroma_answers)


def delete_chroma(scene: Scene) -> Blow:
    """From under the running server, which is then killed."""
    shutil.rmtree(scene.cluster.home("chroma") / "chroma", ignore_errors=True)
    time.sleep(_DOWN_SECONDS)
    chroma = scene.cluster.processes["chroma"]
    chroma.kill()
    shutil.rmtree(scene.cluster.home("chroma"))
    chroma.start()
    return Blow(time.time(), is_back=scene.chroma_answers)


def kill_beat(scene: Scene) -> Blow:
    landed, pulse = _kill(scene, "beat"), scene.cluster.home("beat") / "run" / "beat.alive"
    return Blow(landed, is_back=lambda: pulse.exists() and pulse.stat().st_mtime > landed)


def kill_client(scene: Scene) -> Blow:
    log = scene.cluster.processes["client"].log
    landed, written = _kill(scene, "client"), log.stat().st_size
    return Blow(landed, is_back=lambda: b"Resuming batch" in log.read_bytes()[written:])


def freeze_worker(scene: Scene) -> Blow:
    victim = scene.random.choice(scene.workers)
    scene.cluster.processes[victim].signal(signal.SIGSTOP)
    landed = time.time()
    time.sleep(scene.plan.lease + _PAST_LEASE_SECONDS)
    scene.cluster.processes[victim].signal(signal.SIGCONT)
    return Blow(landed, (victim,))


def cut_off_worker(scene: Scene) -> Blow:
    victim = scene.random.choice(scene.workers)
    with scene.machines[victim].cut_off():
        landed = time.time()
        time.sleep(3 * scene.plan.lease)
    return Blow(landed, (victim,))


def drop_connections(scene: Scene) -> Blow:
    """Every connection to Redis, and every one to the endpoint."""
    redis: Any = scene.cluster.redis
    for client in redis.client_list():
        if client["name"] != OUR_NAME:
            redis.client_kill_filter(_id=client["id"])
    scene.endpoint.drop_connections()
    return Blow(time.time(), tuple(scene.workers))


def lose_messages(scene: Scene) -> Blow:
    for _ in range(scene.plan.slots):
        _take_message(scene)
    return Blow(time.time())


def double_messages(scene: Scene) -> Blow:
    """Two copies at once, which race for the step, and a third when they are stale."""
    redis, taken = scene.cluster.redis, []
    for _ in range(scene.plan.slots):
        queue, message = _take_message(scene)
        redis.rpush(queue, message, message)
        taken.append((queue, message))
    time.sleep(_DOWN_SECONDS)
    for queue, message in taken:
        redis.lpush(queue, message)
    return Blow(time.time())


def long_step(scene: Scene) -> Blow:
    """One call outlasts its lease and the visibility timeout."""
    hold = scene.endpoint.hold_next()
    try:
        wait_for("a call to hold", hold.caught.is_set)
        time.sleep(scene.plan.lease + _PAST_LEASE_SECONDS)
    finally:
        hold.released.set()
    return Blow(time.time())


def _kill(scene: Scene, name: str, seconds: float = _DOWN_SECONDS) -> float:
    process = scene.cluster.processes[name]
    process.kill()
    landed = time.time()
    time.sleep(seconds)
    process.start()
    return landed


def _take_message(scene: Scene) -> tuple[str, str]:
    """As one more consumer, since the queues are empty while any slot is idle."""
    redis: Any = scene.cluster.redis
    queues, taken = [queue_of(role) for role in ROLES], []

    def take() -> bool:
        taken.append(redis.brpop(queues, timeout=4))
        return taken[-1] is not None

    wait_for("a message", take)
    return taken[-1]


STRIKES: dict[str, tuple[Callable[[Scene], Blow], int]] = {
    "kill-worker": (kill_worker, 8),
    "kill-redis": (kill_redis, 6),
    "kill-chroma": (kill_chroma, 4),
    "kill-beat": (kill_beat, 4),
    "kill-client": (kill_client, 4),
    "freeze-worker": (freeze_worker, 4),
    "drop-connections": (drop_connections, 6),
    "lose-messages": (lose_messages, 6),
    "double-messages": (double_messages, 5),
    "delete-chroma": (delete_chroma, 2),
    "long-step": (long_step, 2),
    "redis-outage": (redis_outage, 1),
    "cut-off-worker": (cut_off_worker, 2),
}
"""Each kind, and how many of it a full run has."""
