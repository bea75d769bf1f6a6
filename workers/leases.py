"""The workers' side of the ledger: claim a step, record its replies, and commit what it did."""

import json
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from math import ceil
from typing import Any, NamedTuple, Self, cast

from redis import Redis, RedisError

from reflexq.pipelines.errors import Interrupted, PushedBack, Unavailable
from reflexq.pipelines.loop import Step, StepName, Stop, next_step
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Reply, Run
from reflexq.pipelines.task import Task
from reflexq.workers.connection import flattened, run_script
from reflexq.workers.ledger import batch_key, gate_milliseconds, step_name
from reflexq.workers.spending import counts_of
from reflexq.workers.status import tallies

Increment = tuple[str, str] | tuple[str, str, int]
"""A hash and one of its fields, to be raised as a step commits: by one, or by so much."""

_parse_options = lru_cache(maxsize=64)(Options.model_validate_json)


class LeaseLost(Interrupted):
    """The step has been given to another worker."""


class Halted(Interrupted):
    """The batch has been paused or cancelled, part of the way through the step."""


@contextmanager
def interrupting() -> Iterator[None]:
    """Trouble with the ledger must not pass for a fault in the code that was using it."""
    try:
        yield
    except RedisError as error:
        raise Interrupted(f"Redis failed: {error}") from error


class Address(NamedTuple):
    """All that a message holds."""

    batch: str
    row: int
    step: Step

    @classmethod
    def read(cls, batch: str, row: int, step: str) -> Self:
        name, _, trial = step.partition(":")
        return cls(batch, row, Step(cast(StepName, name), int(trial)))


class Failures(NamedTuple):
    """How long a step has been meeting a broken service."""

    attempts: int
    seconds: float
    batch_calls: int
    """Calls of the same batch that have ever gone through."""


@dataclass
class Lease:
    """The sole right to run one step, with what the step needs. Also the step's journal."""

    redis: Redis
    address: Address
    token: str
    created: str
    """When its batch was sealed, which tells it from any other with that id."""
    options: Options
    task: Task
    run: Run
    journal: dict[str, str]
    strikes: int
    """How often a worker has died or frozen with this step in hand."""
    seconds: float
    _notes: dict[str, str] = field(default_factory=dict)
    _failures: Failures | None = None

    def recorded(self, key: str) -> Reply | None:
        stored = self.journal.get(f"reply:{key}")
        return Reply.model_validate_json(stored) if stored else None

    def record(self, key: str, reply: Reply) -> None:
        call, stored = f"reply:{key}", reply.model_dump_json(exclude_defaults=True)
        if not self._run("record", call, *counts_of(reply), *self._with_notes(call, stored)):
            raise LeaseLost

    def kept(self, key: str) -> str | None:
        return self.journal.get(f"result:{key}")

    def keep(self, key: str, text: str) -> None:
        if not self._run("keep", *self._with_notes(f"result:{key}", text)):
            raise LeaseLost

    def permit(self, call: str | None = None) -> int | str:
        """Raises `Halted` after a pause. Given a `Turn`'s call, answers as `Turn.wait` needs."""
        wanted: tuple[str | int, ...] = (call, ceil(self.seconds)) if call else ()
        answer: int | str = self._run("permit", *wanted)
        if answer == "halted":
            raise Halted
        return answer

    def pushed_back(self, milliseconds: int) -> None:
        self._run("pushed_back", milliseconds)

    def note(self, key: str, text: str) -> None:
        """Keep something that went into a prompt. It is stored together with the reply."""
        self._notes[key] = text

    def commit(self, run: Run, increments: Iterable[Increment] = ()) -> list[Address]:
        """Store the run as the step leaves it. Returns the steps to publish next."""
        following = next_step(self.task, run, self.options)
        ending: tuple[str, str, str, str]
        if isinstance(following, Stop):
            key = batch_key(self.address.batch)
            increments = [*increments, *((key, tally) for tally in tallies(run, following))]
            ending = ("", following.status, following.reason or "", run.error or "")
        else:
            ending = (step_name(following), "", "", "")
        record = run.model_dump_json(exclude_defaults=True)
        patience = gate_milliseconds(self.options)
        steps = self._run("commit", record, *ending, json.dumps(list(increments)), patience)
        return [Address.read(*step) for step in steps]

    def become_scout(self, signature: str) -> None:
        self._run("scout", signature)

    def step_aside(self, scout: str) -> list[Address] | None:
        """Returns the steps to publish in this one's place, or None if it must go on."""
        steps = self._run("step_aside", scout)
        return None if steps is None else [Address.read(*step) for step in steps]

    def failing(self, error: Unavailable) -> Failures:
        """A lease is one try, so it counts as one failure however often this is called."""
        if self._failures is None:
            attempts, milliseconds, calls = self._run(
                "failing", str(error), int(isinstance(error, PushedBack))
            )
            self._failures = Failures(attempts, milliseconds / 1000, calls)
        return self._failures

    def defer(self, seconds: float) -> None:
        self._run("defer", ceil(seconds * 1000))

    def _with_notes(self, key: str, text: str) -> list[str | int]:
        entries, self._notes = self._notes | {key: text}, {}
        # A step that starts again with a shorter prompt replays these too.
        self.journal |= entries
        return flattened(entries)

    def _run(self, script: str, *args: str | int) -> Any:
        batch, row, _ = self.address
        with interrupting():
            return run_script(self.redis, script, batch, row, self.token, *args)


class Leases:
    """The leases that one worker holds."""

    def __init__(self, redis: Redis, seconds: float) -> None:
        self.seconds = seconds
        self._redis = redis
        self._held: dict[str, Address] = {}

    @contextmanager
    def claim(self, address: Address) -> Iterator[Lease | None]:
        """Gives None if the step is done, taken, not yet due, or its batch is not running."""
        batch, row, step = address
        token = secrets.token_hex(8)
        claimed = run_script(
            self._redis, "claim", batch, row, token, step_name(step), self._duration
        )
        if claimed is None:
            yield None
            return
        self._held[token] = address
        try:
            yield self._lease(address, token, *claimed)
        finally:
            del self._held[token]

    def renew(self) -> None:
        held = self._held.copy()
        flat = [part for token, (batch, row, _) in held.items() for part in (batch, row, token)]
        if flat:
            run_script(self._redis, "renew", self._duration, *flat)

    def due(self) -> list[Address]:
        """The steps, of any batch, that need a message. The caller must publish them."""
        return [Address.read(*step) for step in run_script(self._redis, "due")]

    @property
    def _duration(self) -> int:
        return round(self.seconds * 1000)

    def _lease(
        self,
        address: Address,
        token: str,
        created: str,
        options: str,
        task: str,
        run: str,
        journal: list[str],
        strikes: int,
    ) -> Lease:
        parsed = _parse_options(options)
        return Lease(
            self._redis,
            address,
            token,
            created,
            parsed,
            parsed.completed(Task.model_validate_json(task)),
            Run.model_validate_json(run),
            dict(zip(journal[::2], journal[1::2], strict=True)),
            strikes,
            self.seconds,
        )
