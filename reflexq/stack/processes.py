"""The processes of one local stack, each started when it is first asked for."""

import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from reflexq.local_model import DEFAULT_MODEL
from reflexq.local_model.prepare import prepare
from reflexq.pipelines.errors import Blocked, Unavailable
from reflexq.stack.child import GRACE_SECONDS, Child, free_port, is_listening
from reflexq.stack.inventory import count_contents, note_growth, take_inventory
from reflexq.workers.ledger.connection import connect
from reflexq.workers.queues import ROLES
from reflexq.workers.settings.environment import Settings

_LOOPBACK = "127.0.0.1"


def local_source(model: str) -> str:
    """The hub name or folder that `local` or `local:SOURCE` stands for."""
    return model.partition(":")[2] or DEFAULT_MODEL


class Processes:
    def __init__(self, settings: Settings, membership: int) -> None:
        self._settings = settings
        self._membership = membership
        self._children: dict[str, Child] = {}
        self._models: dict[str, dict[str, str]] = {}
        self._lock = threading.Lock()
        self._stopped = False
        self._chroma_port = free_port()
        self.chroma_url = settings.chroma_url or f"http://{_LOOPBACK}:{self._chroma_port}"
        unproxied = f"{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')},{_LOOPBACK}"
        self._environment = os.environ | {
            "REFLEXQ_CHROMA_URL": self.chroma_url,
            "no_proxy": f"{unproxied},localhost".lstrip(","),
        }

    def pids(self) -> dict[str, int]:
        return {name: child.pid for name, child in self._children.copy().items()}

    def start(self, names: Iterable[str]) -> None:
        """Returns when they are all ready. A Chroma that the user named is not ours to start."""
        ours = [name for name in names if not (name == "chroma" and self._settings.chroma_url)]
        with self._lock:
            children = [self._children.get(name) or self._launch(name) for name in ours]
        for child in children:
            self._await(child)

    def serve_model(self, model: str) -> dict[str, str]:
        """The URL and key of the local server for this model."""
        name = f"model {local_source(model)}"
        if not (child := self._children.get(name)):
            # Outside the lock: converting takes minutes, in which the stack must be able to stop.
            folder = prepare(local_source(model), self._settings.models)
            with self._lock:
                child = self._children.get(name) or self._launch_model(name, folder)
        self._await(child)
        return self._models[name]

    def watch(self) -> None:
        for child in self._children.copy().values():
            child.restart_if_dead()
        # Until Redis listens, its files may still be being checked against the inventory.
        if "redis" in self._children and self._redis_listens():
            note_growth(self._settings.home / "redis")

    def stop(self) -> None:
        """Stops the workers first, so that they can still record the replies in flight."""
        with self._lock:
            self._stopped = True
            children = self._children.copy()
        first = [children.pop(name) for name in (*ROLES, "beat", "flower") if name in children]
        Child.stop(first, GRACE_SECONDS)
        contents = self._count_contents() if "redis" in children else None
        Child.stop(children.values(), GRACE_SECONDS)
        if contents:
            take_inventory(self._settings.home / "redis", contents)

    def _await(self, child: Child) -> None:
        try:
            child.wait_until_ready()
        except Blocked:
            # Forget it, so that asking again tries again.
            Child.stop([child], grace=0)
            self._children.pop(child.name, None)
            raise

    def _launch(self, name: str) -> Child:
        settings = self._settings
        if name in ROLES:
            heartbeat = settings.heartbeat(name)
            heartbeat.unlink(missing_ok=True)
            return self._add(name, ["reflexq", "worker", "--role", name], heartbeat.exists)
        readiness: dict[str, Callable[[], bool]] = {
            "redis": self._redis_answers,
            "chroma": partial(is_listening, _LOOPBACK, self._chroma_port),
            "flower": partial(is_listening, settings.flower_address, settings.flower_port),
            "beat": lambda: True,
        }
        if name == "flower" and readiness[name]():
            raise Blocked(f"Port {settings.flower_port} is taken. Set REFLEXQ_FLOWER_PORT.")
        return self._add(name, ["reflexq", "serve", name], readiness[name])

    def _launch_model(self, name: str, folder: Path) -> Child:
        port, key = free_port(), secrets.token_urlsafe()
        self._models[name] = {"url": f"http://{_LOOPBACK}:{port}/v1", "key": key}
        return self._add(
            name,
            ["reflexq.local_model", str(folder), "--port", str(port)],
            partial(is_listening, _LOOPBACK, port),
            {"REFLEXQ_LOCAL_MODEL_KEY": key},
        )

    def _add(
        self,
        name: str,
        arguments: Sequence[str],
        is_ready: Callable[[], bool],
        extra_environment: Mapping[str, str] = {},
    ) -> Child:
        if self._stopped:
            raise ConnectionResetError("the local stack is stopping")
        log = self._settings.home / "logs" / f"{name.split()[0]}.log"
        environment = {**self._environment, **extra_environment}
        self._children[name] = Child(name, arguments, environment, log, is_ready, self._membership)
        return self._children[name]

    def _count_contents(self) -> str | None:
        quick = {"socket_timeout": 2, "retry": Retry(NoBackoff(), 0), "decode_responses": True}
        with suppress(RedisError), Redis.from_url(self._settings.ledger_url, **quick) as redis:
            return count_contents(redis)
        return None

    def _redis_listens(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return probe.connect_ex(urlsplit(self._settings.ledger_url).path) == 0

    def _redis_answers(self) -> bool:
        try:
            connect(self._settings.ledger_url, patience=0).close()
        except Unavailable:
            return False
        return True
