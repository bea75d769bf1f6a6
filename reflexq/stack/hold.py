"""A hold is a client's open connection to the local stack. The first one starts the stack."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from reflexq.pipelines.errors import Blocked, ReflexqError, Unavailable
from reflexq.pipelines.plugins.loading import SCRIPT_ARGUMENTS, is_running_script
from reflexq.stack.child import SUPERVISOR, log_tail
from reflexq.stack.redis_binary import fetch_redis
from reflexq.stack.services import prepare_home
from reflexq.workers.settings.environment import Settings
from reflexq.workers.settings.supervisor_socket import Control, ask_supervisor

_JOIN_SECONDS = 60
_LAST_DOWN = "last-down"
# Set to REFLEXQ_HOME in the stack's own processes, which must never start another stack.
_INSIDE = "REFLEXQ_INSIDE_STACK"


class StackStopped(ReflexqError):
    def __init__(self) -> None:
        super().__init__(
            "The local stack was stopped with `reflexq down`. Batches that were running are "
            "paused, and a new command or a new Client can resume them."
        )


def mark_down(settings: Settings) -> None:
    """Tells the clients of the stack that runs now not to start another. It needs no disk space."""
    # Some file systems keep only whole seconds.
    later = max(last_down(settings) + 10**9, time.time_ns())
    with suppress(OSError):
        (settings.home / _LAST_DOWN).touch()
        os.utime(settings.home / _LAST_DOWN, ns=(later, later))


def last_down(settings: Settings) -> int:
    try:
        return (settings.home / _LAST_DOWN).stat().st_mtime_ns
    except OSError:
        return 0


def is_inside_stack(settings: Settings) -> bool:
    return os.environ.get(_INSIDE) == str(settings.home)


class Hold:
    """The stack runs for as long as any hold is open. `lasting` is true for `reflexq up`."""

    def __init__(self, settings: Settings, *, lasting: bool = False) -> None:
        prepare_home(settings)
        self._settings = settings
        self._last_down = last_down(settings)
        self._control, self._name = self._join(lasting)
        self.started: set[str] = set()

    @property
    def is_alive(self) -> bool:
        return self._control.is_open

    def start(self, *services: str) -> None:
        if "redis" in services and "redis" not in self.describe()["pids"]:
            fetch_redis(self._settings.home)  # Here, where the user can see the download.
        self._ask("start", services=services)
        self.started.update(services)

    def attend(self, batch: str) -> None:
        """Keep a batch running. It is paused once no hold attends it."""
        self._ask("attend", holder=self._name, batch=batch)

    def serve_model(self, model: str) -> dict[str, Any]:
        """Returns the local model server's `url` and `key`."""
        return self._ask("model", model=model)

    def pair(self, batch: str | None, url: str, key: str) -> None:
        """Let workers send this key to this URL: for one batch or, given None, for any."""
        self._ask("pair", batch=batch, url=url, key=key)

    def describe(self) -> dict[str, Any]:
        return self._ask("describe")

    def release(self, *, wait: bool = True) -> list[str]:
        """Let go, and return the batches that this paused. The last hold stops the stack."""
        paused: list[str] = []
        with suppress(OSError), self._control:
            reply = self._control.ask("release")
            paused = reply["paused"]
            if wait and reply["stopping"]:
                self._control.recv(1)  # Returns when the supervisor exits.
        return paused

    def _ask(self, operation: str, **arguments: object) -> dict[str, Any]:
        try:
            return ask_supervisor(self._settings.sockets, operation, **arguments)
        except OSError:
            logs = self._settings.home / "logs"
            raise Unavailable(f"The local stack has stopped. Its logs are in {logs}.") from None

    def _join(self, lasting: bool) -> tuple[Control, str]:
        log = self._settings.home / "logs" / "supervisor.log"
        supervisor = None
        deadline = time.monotonic() + _JOIN_SECONDS
        while time.monotonic() < deadline:
            if held := self._try_to_hold(lasting):
                return held
            if last_down(self._settings) > self._last_down:
                raise StackStopped
            if is_inside_stack(self._settings):
                raise Unavailable("The local stack that this process belongs to has stopped.")
            # A supervisor exits with status 0 if another is still starting or stopping.
            if supervisor is None or supervisor.poll() == 0:
                supervisor = self._spawn(log)
            elif supervisor.returncode:
                break
            time.sleep(0.02)
        else:
            raise Blocked(
                "The local stack does not answer. Stop it with `reflexq down`, and try again."
            )
        raise Blocked(f"The local stack did not start. {log_tail(log)}")

    def _try_to_hold(self, lasting: bool) -> tuple[Control, str] | None:
        with suppress(OSError):
            control = Control(self._settings.sockets)
            inside = is_inside_stack(self._settings)
            with suppress(OSError):
                control.settimeout(_JOIN_SECONDS)
                reply = control.ask("hold", lasting=lasting, inside=inside)
                control.settimeout(None)
                return control, reply["holder"]
            control.close()
        return None

    def _spawn(self, log: os.PathLike[str]) -> "subprocess.Popen[bytes]":
        settings = self._settings
        environment = os.environ | {
            "REFLEXQ_HOME": str(settings.home),
            "REFLEXQ_EMBEDDER": settings.embedder,
            "REFLEXQ_PLUGINS": ",".join(settings.plugins),
            _INSIDE: str(settings.home),
        }
        if any(map(is_running_script, settings.plugins)):
            environment[SCRIPT_ARGUMENTS] = json.dumps(sys.argv)
        if settings.config:
            environment["REFLEXQ_CONFIG"] = str(settings.config)
        # The stack outlives this client and serves others, so keys are sent to it by `pair`.
        for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "REFLEXQ_REDIS_URL"):
            environment.pop(name, None)
        with open(log, "ab") as output:
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", SUPERVISOR],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
        threading.Thread(target=supervisor.wait, daemon=True).start()
        return supervisor
