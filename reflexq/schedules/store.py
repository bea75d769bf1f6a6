"""Schedules in the ledger. A change is stored only if nothing changed since the read."""

import json
import secrets
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar, get_args

from redis import Redis

from reflexq.pipelines.errors import (
    InputError,
    Interrupted,
    ReflexqError,
    Unavailable,
    did_you_mean,
)
from reflexq.schedules.definition import Definition
from reflexq.schedules.keys import BEAT, NAMES, Part, key_of, run
from reflexq.schedules.lease import Lease
from reflexq.schedules.state import Change, Firing, Snapshot, State

FORMAT_VERSION = 1
MOST_HISTORY = 200
MOST_NOTICES = 1000
_AT_ONCE = 1000
_STAGING_SECONDS = 600
_PRESENCE_SECONDS = 10

Item = TypeVar("Item")


class NoSchedule(InputError):
    """It never existed, or it has been deleted."""


def in_chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, _AT_ONCE)):
        yield chunk


class Store:
    def __init__(self, redis: Redis) -> None:
        self.redis: Any = redis

    def now(self) -> int:
        return int(self.redis.time()[0])

    def names(self) -> list[str]:
        return sorted(self.redis.smembers(NAMES))

    def announce_beat(self) -> None:
        self.redis.set(BEAT, 1, ex=_PRESENCE_SECONDS)

    def has_beat(self) -> bool:
        return bool(self.redis.exists(BEAT))

    def create(self, definition: Definition, tasks: Iterable[str]) -> None:
        name, staging, total = definition.name, f"reflexq:staging:{secrets.token_hex(8)}", 0
        for chunk in in_chunks(enumerate(tasks)):
            with self.redis.pipeline() as pipeline:
                pipeline.hset(staging, mapping=dict(chunk))
                pipeline.expire(staging, _STAGING_SECONDS).execute()
            total += len(chunk)
        created = definition.timing.origin
        state = State(next=definition.timing.after(created), since=created)
        stored = (FORMAT_VERSION, definition.model_dump_json(), state.model_dump_json())
        outcome = run(self.redis, "create", key_of(name), name, *stored, staging, total)
        self.redis.unlink(staging)
        if outcome == "exists":
            raise InputError(f'The schedule "{name}" exists. Delete it, or give another name.')
        if outcome == "incomplete":
            raise Unavailable("Redis lost tasks while they were being sent. Nothing was scheduled.")

    def delete(self, name: str) -> None:
        parts = (key_of(name, part) for part in get_args(Part))
        run(self.redis, "delete", name, key_of(name), *parts)

    def read(self, name: str) -> Snapshot:
        # No transaction, which a full Redis would refuse.
        with self.redis.pipeline(transaction=False) as pipeline:
            fields, notices = pipeline.hgetall(key_of(name)).llen(key_of(name, "notices")).execute()
        if not fields:
            hint = did_you_mean(name, self.names())
            raise NoSchedule(
                f'There is no schedule "{name}".{hint} `reflexq schedule list` lists them.'
            )
        if fields["format"] != str(FORMAT_VERSION):
            raise ReflexqError(
                f'The schedule "{name}" has format {fields["format"]}, and this version of '
                f"reflexq reads format {FORMAT_VERSION}. Upgrade reflexq."
            )
        definition = Definition.model_validate_json(fields["definition"])
        state = State.model_validate_json(fields["state"])
        return Snapshot(definition, state, self.now(), notices, fields["version"])

    def all(self) -> Iterator[Snapshot]:
        for name in self.names():
            try:
                yield self.read(name)
            except NoSchedule:
                continue

    def change(
        self, name: str, decide: Callable[[Snapshot], Change | None], lease: Lease | None = None
    ) -> Snapshot:
        """Returns the schedule as it then is. `decide` is asked again if another got in first."""
        while change := decide(snapshot := self.read(name)):
            notices = change.notices if snapshot.definition.webhook else ()
            outcome = run(
                self.redis,
                "change",
                key_of(name),
                *((lease.key, lease.token) if lease else ("", "")),
                *(snapshot.version, secrets.token_hex(8), change.state.model_dump_json()),
                *(MOST_HISTORY, MOST_NOTICES, len(change.ended)),
                *(one.model_dump_json() for one in (*change.ended, *notices)),
            )
            if outcome == "fenced":
                raise Interrupted
            if outcome == "changed":
                return snapshot._replace(
                    state=change.state, notices=snapshot.notices + len(notices)
                )
        return snapshot

    def history(self, name: str) -> list[Firing]:
        """Newest first, with those that have not ended."""
        unended = self.read(name).state.open
        stored = self.redis.lrange(key_of(name, "history"), 0, -1)
        ended = [Firing.model_validate_json(one) for one in stored]
        # One may have ended between the two reads.
        ids = {one.id for one in ended if one.state != "missed"}
        firings = [one for one in reversed(unended) if one.id not in ids] + ended
        return sorted(firings, key=lambda one: one.slot, reverse=True)

    def tasks(self, name: str) -> Iterator[dict[str, Any]]:
        key = key_of(name, "tasks")
        for rows in in_chunks(range(self.redis.hlen(key))):
            yield from map(json.loads, self.redis.hmget(key, rows))
