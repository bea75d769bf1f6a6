"""Real processes, started by their documented commands and restarted as a process manager would."""

import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import psutil
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from reflexq.batches.erasure import rewrite_redis_files
from reflexq.stack.child import free_port
from reflexq.stack.members import signal_all, with_descendants
from reflexq.stack.redis_binary import fetch_redis
from reflexq.workers.settings.environment import load_settings

OUR_NAME = "benchmark"
START_SECONDS = 300

_RESTART_SECONDS = 1

Value = TypeVar("Value")


class Stuck(Exception):
    """The run cannot go on."""


def wait_for(what: str, condition: Callable[[], object], seconds: float = START_SECONDS) -> None:
    """The condition does not hold while Redis is away."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except RedisError:
            pass
        time.sleep(0.1)
    raise Stuck(f"Waited {seconds:g} s for {what}.")


def in_background(job: Callable[[], Value]) -> Future[Value]:
    """On a daemon thread. In a pool, a wait for a stopped Redis would hold up the exit."""
    outcome = Future[Value]()

    def work() -> None:
        try:
            outcome.set_result(job())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Kept, for its logs, if the block fails."""
    folder = Path(tempfile.mkdtemp(prefix="reflexq-benchmark-"))
    try:
        yield folder
    except BaseException:
        print(f"The logs are under {folder}", file=sys.stderr)
        raise
    rmtree(folder)


class Process:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self.command, self.log = list(command), log
        self.crashes: list[int] = []
        """The exit codes of the times that it failed unprovoked."""
        self._environment = environment
        self._lock = threading.Lock()
        self._start()

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def is_done(self) -> bool:
        return self._popen.poll() == 0

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def kill(self) -> None:
        """With SIGKILL, and its children too. It stays down until `start`."""
        with self._lock:
            self._is_wanted = False
            if self._popen.poll() is None:
                signal_all(with_descendants([psutil.Process(self.pid)]), psutil.Process.kill)
            self._popen.wait()

    def adopt(self, other: "Process") -> None:
        """Takes over the other's running process, which is restarted as this one if it dies."""
        with self._lock:
            self._popen, self._is_wanted = other._popen, True

    def start(self) -> None:
        with self._lock:
            self._start()

    def revive(self) -> None:
        with self._lock:
            if self._is_wanted and (code := self._popen.poll()):
                self.crashes.append(code)
                self._start()

    def _start(self) -> None:
        with self.log.open("ab") as log:
            self._popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                cwd="/",
            )
        self._is_wanted = True


class Cluster:
    """Redis and whatever is added, with all their data in `folder`, for a `with` block."""

    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        self.folder, self.host = folder, host
        self.processes: dict[str, Process] = {}
        self.redis_url = f"redis://:{secrets.token_hex(8)}@{host}:{free_port()}"
        self.chroma_url = f"http://{host}:{free_port()}"
        self.redis = Redis.from_url(
            self.redis_url, decode_responses=True, client_name=OUR_NAME, retry=Retry(NoBackoff(), 1)
        )
        programs = os.path.dirname(fetch_redis(load_settings().home))
        foreign = ("REFLEXQ_", "OPENAI_")
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(foreign)},
            "PATH": os.pathsep.join([programs, os.environ["PATH"]]),
            "REFLEXQ_REDIS_URL": self.redis_url,
            "REFLEXQ_CHROMA_URL": self.chroma_url,
        }
        self._closed = threading.Event()

    def home(self, name: str) -> Path:
        return self.folder / name

    def add(
        self, name: str, *arguments: object, through: Sequence[str] = (), **variables: str
    ) -> None:
        """Run `reflexq ARGUMENTS` in a home of its own. `through` must exec what follows it."""
        command = [*through, sys.executable, "-m", "reflexq", *map(str, arguments)]
        environment = self._environment | {"REFLEXQ_HOME": str(self.home(name))} | variables
        self.processes[name] = Process(command, environment, self.folder / "logs" / f"{name}.log")

    def fail_over(self, read_only_seconds: float) -> None:
        """As a managed Redis does for upkeep: a replica is promoted, and then the address moves."""
        ours, old = urlsplit(self.redis_url), self.redis
        url = f"{self.redis_url.rpartition(':')[0]}:{free_port()}"
        self.add("replica", "serve", "redis", REFLEXQ_REDIS_URL=url)
        new: Any = Redis.from_url(url, decode_responses=True)
        wait_for("the replica to start", new.ping)
        for server in (old, new):
            server.config_set("masterauth", ours.password, "repl-diskless-sync-delay", 0)
        new.replicaof(self.host, ours.port)
        wait_for("the replica to catch up", lambda: "'online'" in str(old.info("replication")))
        old.execute_command("FAILOVER")
        wait_for("the promotion", lambda: new.role()[0] == "master")
        time.sleep(read_only_seconds)
        self.processes["redis"].kill()
        rmtree(self.home("redis"))
        self.home("replica").rename(self.home("redis"))
        self.processes["redis"].adopt(self.processes.pop("replica"))
        new.config_set("port", ours.port)
        new.close()
        wait_for("the new primary", self.redis.ping)
        # A deletion rewrites only the primary's files, so a replica's are left to its operator.
        rewrite_redis_files(self.redis)

    def __enter__(self) -> Self:
        (self.folder / "logs").mkdir()
        self.add("redis", "serve", "redis")
        try:
            wait_for("Redis to start", self.redis.ping)
        except BaseException:
            self.__exit__()
            raise
        threading.Thread(target=self._manage, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for process in reversed(self.processes.values()):
            process.kill()
        self.redis.close()

    def crashes(self) -> list[str]:
        return [
            f"{name} exited by itself, with {code}."
            for name, process in self.processes.items()
            for code in process.crashes
        ]

    def _manage(self) -> None:
        while not self._closed.wait(_RESTART_SECONDS):
            for process in list(self.processes.values()):
                process.revive()
