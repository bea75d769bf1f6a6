"""A round's batches, their tasks, and the scripted reply to each call.

A task is a numbered job, and all else about it follows from that number and the seed. Every reply
bears a serial number, so it can be followed into the ledger, the results and the memory.
"""

import json
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Literal, NamedTuple

from task_kinds import KINDS

from reflexq.local_model.chat_server import Request, text_of

SERIAL = re.compile(r"serial(\d+)x")
SECRET = "hushhush"
"""With its batch's name, it is in every reference and lesson of a batch that is to be deleted."""
PRIMER = range(3 * len(KINDS))
"""A task in each phrasing. They run first, so that every later trial has something to recall."""

_FIRST_DOOMED = 10**9


class Job(NamedTuple):
    number: int
    prompt: str
    check: Literal["match", "sql", "regex", "none"]
    needs: Literal["nothing", "examples", "a reflection", "the strong model"]
    secret: str

    @property
    def reference(self) -> str | None:
        """No two are alike, so each stands for its example."""
        name = f"ticket{self.number}{self.secret}"
        return {"match": name, "sql": f"SELECT SUM(cents) AS {name} FROM payments"}.get(self.check)

    def task(self) -> dict[str, Any]:
        fields = {
            "match": {"answer": self.reference},
            "sql": {"database": "shop.db", "reference": self.reference},
            "regex": {"pattern": "^done"},
        }
        check = {"type": self.check, **fields.get(self.check, {})}
        return {"id": str(self.number), "prompt": self.prompt, "check": check}

    def reply(self, request: Request, serial: int) -> str:
        mark = f"serial{serial}x"
        if request.model == "reflector":
            return f"Lesson: {lesson_in(serial, self.secret)}\nReflection: I broke a rule, {mark}."
        is_right = request.model == "strong" or self._has_what_it_needs(request)
        if self.check == "match":
            return f"{mark}\nAnswer: {self.reference if is_right else 'unknown'}"
        if self.check == "sql":
            return f"SELECT {'SUM' if is_right else 'MIN'}(cents) AS {mark} FROM payments"
        return f"{'done' if is_right else 'botched'} {mark}"

    def _has_what_it_needs(self, request: Request) -> bool:
        """Examples and reflections must pay, or the batch would soon choose to go without."""
        return {
            "nothing": True,
            "examples": examples_in(request) > 0,
            "a reflection": "I broke a rule" in text_of(request.messages[-1]),
            "the strong model": False,
        }[self.needs]


def lesson_in(serial: int, secret: str = "") -> str:
    """No two replies draw the same."""
    return f"Attach the form F{serial}{secret} to the request."


def examples_in(request: Request) -> int:
    return sum(message["role"] == "assistant" for message in request.messages)


@dataclass
class Workload:
    """`batches` holds each batch's jobs by row. The doomed ones come on top of `numbers`."""

    numbers: range
    seed: int
    with_sql: bool

    def __post_init__(self) -> None:
        start, primer = self.numbers.start, PRIMER if self.numbers.start == 0 else range(0)
        rest, tenth = self.numbers[len(primer) :], len(self.numbers) // 10
        doomed = range(_FIRST_DOOMED + start, _FIRST_DOOMED + start + max(24, tenth // 5))
        self.primer, self.direct, self.waves = "primer", f"direct{start}", f"waves{start}"
        self.doomed = [f"finished{start}", f"cancelled{start}"]
        rows = {self.primer: primer, self.waves: rest[:tenth], self.direct: rest[tenth:]}
        rows |= {name: doomed[half::2] for half, name in enumerate(self.doomed)}
        self.batches = {name: [self._job(one, name) for one in rows[name]] for name in rows}
        self.jobs = {job.number: job for jobs in self.batches.values() for job in jobs}

    @property
    def kept(self) -> list[str]:
        return [name for name, jobs in self.batches.items() if jobs and name not in self.doomed]

    def secret_of(self, batch: str) -> str:
        return f"{SECRET}{batch}z" if batch in self.doomed else ""

    def job_of(self, request: Request) -> Job:
        return self.jobs[int(re.findall(r"Job (\d+):", text_of(request.messages[-1]))[0])]

    def write(self, folder: Path) -> None:
        """A file of tasks for each batch, beside the database that some of them name."""
        folder.mkdir(mode=0o700)
        with closing(sqlite3.connect(folder / "shop.db")) as database:
            database.executescript(
                "CREATE TABLE payments (cents INTEGER); INSERT INTO payments VALUES (120), (305);"
            )
        for name, jobs in self.batches.items():
            lines = (f"{json.dumps(job.task())}\n" for job in jobs)
            (folder / f"{name}.jsonl").write_text("".join(lines))

    def _job(self, number: int, batch: str) -> Job:
        random, secret = Random(f"{self.seed} {number}"), self.secret_of(batch)
        phrasing, kind = divmod(number % len(PRIMER), len(KINDS))
        [check] = random.choices(["match", "regex", "none", "sql"], [9, 8, 3, self.with_sql])
        [needs] = random.choices(
            ["nothing", "examples", "a reflection", "the strong model"], [12, 4, 3, 1]
        )
        prompt = f"Job {number}: {KINDS[kind].prompt(random, phrasing)}"
        return Job(number, prompt, "match" if secret or number in PRIMER else check, needs, secret)
