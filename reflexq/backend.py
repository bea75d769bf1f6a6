"""A client's connections to Redis and Chroma: those that the user named, or the local stack's."""

import sqlite3
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from redis import Redis, RedisError

from reflexq.local_model.prepare import prepare
from reflexq.memory.index.chroma import Chroma
from reflexq.memory.index.embedder import prepare_embedder
from reflexq.memory.index.sync import Index
from reflexq.pipelines.context import Host
from reflexq.pipelines.errors import Blocked, InputError, ReflexqError, Unavailable
from reflexq.pipelines.models.endpoint import Endpoint
from reflexq.pipelines.options import Options, is_local
from reflexq.pipelines.plugins.loading import end_plugin_here, load_plugins
from reflexq.pipelines.sandbox.runner import isolation
from reflexq.stack.damage import unreported_damage
from reflexq.stack.disk import full_disk
from reflexq.stack.hold import Hold, StackStopped, is_inside_stack, last_down
from reflexq.stack.processes import local_source
from reflexq.workers.calls.accounts import StandaloneAccount
from reflexq.workers.calls.call import call_model
from reflexq.workers.calls.credentials import endpoint_at
from reflexq.workers.calls.embedders import (
    KEY_HOLDER,
    embedder_for,
    embedder_url,
    is_at_an_endpoint,
)
from reflexq.workers.ledger.batches.ledger import Ledger
from reflexq.workers.ledger.connection import connect
from reflexq.workers.queues import ROLES
from reflexq.workers.settings.config_file import own_keys
from reflexq.workers.settings.environment import OPENAI_URL, Settings

# How long a client waits for Redis to come back. The local stack restarts its own Redis at once.
_OUTAGE_SECONDS = 300
_LOCAL_OUTAGE_SECONDS = 15
_CHECK_EVERY_SECONDS = 1
_STOP_FIRST = "Stop it first with `reflexq down`, or use another REFLEXQ_HOME."


class Backend:
    """Starts nothing until it is needed, and for reading needs only Redis."""

    def __init__(self, settings: Settings, *, lasting: bool = False) -> None:
        load_plugins(settings.plugins)
        self.settings = settings
        self._lasting = lasting
        self._hold: Hold | None = None
        self._redis: Redis | None = None
        self._index: Index | None = None
        self._keys: dict[tuple[str | None, str], str] = {}
        self._closed = False
        self._last_down: int | None = None
        self._next_check = 0.0
        self._disk_was_full = False
        self._lock = threading.RLock()

    @property
    def is_local(self) -> bool:
        return self.settings.redis_url is None

    @property
    def was_stopped(self) -> bool:
        """Whether `reflexq down` has run since we first asked for the local stack."""
        return self._last_down is not None and last_down(self.settings) > self._last_down

    @property
    def is_up(self) -> bool:
        """Whether `reflexq up` holds the local stack, which then outlives its other clients."""
        return bool(self.hold.describe()["lasting"])

    @property
    def hold(self) -> Hold:
        """Our connection to the local stack, which keeps it running. A dead stack is replaced."""
        with self._lock:
            self._require_open()
            if self._hold and not self._hold.is_alive:
                self._hold.release()
                self._hold = self._index = None
            if self._hold is None:
                self._last_down = last_down(self.settings)
                with self.naming_the_cause():
                    self._hold = Hold(self.settings, lasting=self._lasting)
                for (batch, url), key in self._keys.copy().items():
                    self._hold.pair(batch, url, key)
            return self._hold

    @property
    def redis(self) -> Redis:
        with self._lock:
            self._require_open()
            if self.is_local and "redis" not in self.hold.started:
                self._start("redis")
            if self._redis is None:
                patience = _LOCAL_OUTAGE_SECONDS if self.is_local else _OUTAGE_SECONDS
                self._redis = connect(self.settings.ledger_url, patience=patience)
            if self.is_local and time.monotonic() >= self._next_check:
                self._warn_of_storage_faults(self._redis)
            return self._redis

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.redis)

    @property
    def index(self) -> Index:
        """For searching from this process, which loads the embedder unless a worker here has it."""
        with self._lock:
            name = self._embedder()
            if self._index is None:
                embedder = embedder_for(self.settings, name, is_worker=False)
                self._index = Index(Chroma(self.chroma_url()), embedder)
            return self._index

    def chroma_url(self) -> str:
        if self.is_local:
            self._start("chroma")
            return str(self.hold.describe()["chroma_url"])
        if not self.settings.chroma_url:
            raise InputError("This needs Chroma. Set REFLEXQ_CHROMA_URL.")
        return self.settings.chroma_url

    def reflector(self, options: Options) -> Host:
        """For single calls from this process, outside any batch."""
        account = StandaloneAccount(self.redis, options, partial(self._endpoint, options))
        return Host(call_model=partial(call_model, account))

    def _endpoint(self, options: Options, model: str) -> Endpoint:
        if is_local(model):
            prepare(local_source(model), self.settings.models)
            return Endpoint(**self.hold.serve_model(model))
        named = options.route(model).endpoint
        url = named.base_url or OPENAI_URL
        return endpoint_at(url, named, own_keys(self.settings, options).get(url))

    def will_outlast_us(self, options: Options) -> bool:
        """Whether a batch would go on if this process ended."""
        return self.is_up if self.is_local or any(map(is_local, options.models)) else True

    def prepare(self, options: Options, *, runs_code: bool = False) -> None:
        """Download what a batch needs, with progress shown, and refuse one that cannot run."""
        if self.is_local:
            if full := full_disk(self.settings):
                raise InputError(full)
            stack = self._stack_settings()
            if runs_code and not stack["allow_unsandboxed"] and isolation() is None:
                raise InputError(
                    "These tasks run generated code, and this machine has no sandbox for it. "
                    "To run it with your own rights all the same, set REFLEXQ_ALLOW_UNSANDBOXED=1."
                )
            if options.searches and not is_at_an_endpoint(name := self._embedder()):
                prepare_embedder(name)
        for model in filter(is_local, options.models):
            prepare(local_source(model), self.settings.models)

    def serve(self, batch: str, options: Options, given: Options | None) -> None:
        """Make sure that a batch has its workers, its local models and its key."""
        _refuse_while_reimported()
        if self.is_local:
            self.hold.attend(batch)
            self.pair(batch, given)
            self._start("redis")
            self._start("chroma", *ROLES)
        for model in filter(is_local, options.models):
            self.hold.serve_model(model)

    def pair(self, batch: str | None, given: Options | None = None) -> None:
        """Gives the stack our API keys, each for a URL that the user gave, never a stored one."""
        embeds_at = embedder_url(self.settings, self.settings.embedder)
        for url, key in own_keys(self.settings, given).items():
            for holder in (batch, KEY_HOLDER) if url == embeds_at else (batch,):
                self.hold.pair(holder, url, key)
                self._keys[holder, url] = key

    def close(self, *, wait: bool = True) -> list[str]:
        """Returns the batches that this paused. With `wait`, waits for the local stack to stop."""
        with self._lock:
            self._closed = True
            redis, hold, self._redis, self._hold = self._redis, self._hold, None, None
        if redis:
            redis.close()
        return hold.release(wait=wait) if hold else []

    @contextmanager
    def naming_the_cause(self) -> Iterator[None]:
        """Replaces an error that a stopped stack or a full disk caused with one that says so."""
        try:
            yield
        except (Blocked, Unavailable, RedisError, OSError, sqlite3.Error) as error:
            if self.was_stopped:
                raise StackStopped from None
            if (full := full_disk(self.settings)) and full not in str(error):
                raise Blocked(f"{full}\n{error}") from None
            raise

    def _start(self, *services: str) -> None:
        with self.naming_the_cause():
            self.hold.start(*services)

    def _warn_of_storage_faults(self, redis: Redis) -> None:
        """On standard error, since a program's log may go where nobody looks."""
        self._next_check = time.monotonic() + _CHECK_EVERY_SECONDS
        if is_inside_stack(self.settings):
            return
        for loss in unreported_damage(self.settings, redis):
            print(loss, file=sys.stderr)
        full = full_disk(self.settings)
        if full and not self._disk_was_full:
            print(f"{full} Batches cannot go on until then.", file=sys.stderr)
        self._disk_was_full = bool(full)

    def _require_open(self) -> None:
        end_plugin_here()
        if self.was_stopped:
            raise StackStopped
        if self._closed:
            raise ReflexqError("This client is closed. Reattach with Client().batch(id).")

    def _embedder(self) -> str:
        """A running stack's, unless that would send texts where this user has not said."""
        if not self.is_local:
            return self.settings.embedder
        name = str(self._stack_settings()["embedder"])
        if not is_at_an_endpoint(name):
            return name
        config = self.hold.describe()["config"]
        stacks = self.settings.model_copy(update={"config": config and Path(config)})
        url = embedder_url(stacks, name)
        if url != embedder_url(self.settings, self.settings.embedder):
            raise InputError(
                f"The local stack is already running with REFLEXQ_EMBEDDER={name}, which sends "
                f"tasks to an endpoint, {url}. Name the same one, if you want it. "
                f"If not: {_STOP_FIRST}"
            )
        return name

    def _stack_settings(self) -> dict[str, Any]:
        """A running stack keeps the settings of whoever started it."""
        running: dict[str, Any] = self.hold.describe()["settings"]
        if missing := [one for one in self.settings.plugins if one not in running["plugins"]]:
            raise InputError(
                f"The local stack is already running without the plugin {missing[0]}. {_STOP_FIRST}"
            )
        for name in sorted(running.keys() & self.settings.model_fields_set - {"plugins"}):
            if running[name] != getattr(self.settings, name):
                raise InputError(
                    f"The local stack is already running with REFLEXQ_{name.upper()}="
                    f"{running[name]}. {_STOP_FIRST}"
                )
        return running


def _refuse_while_reimported() -> None:
    """Unless it forks, multiprocessing runs the script's top level again in each new process."""
    for frame, _ in traceback.walk_stack(None):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("__mp_main__", "<module>"):
            raise InputError(
                f"multiprocessing is running {frame.f_code.co_filename} again in a new process, "
                'which would repeat its batches. Put its work under `if __name__ == "__main__":`.'
            )
