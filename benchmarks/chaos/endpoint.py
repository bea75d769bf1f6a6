"""The scripted endpoint and Batch API, which notes every reply that is bought, by whom and when."""

import itertools
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from random import Random

from chaos.workload import SECRET, Workload, examples_in
from reflexq.local_model.batch_server import BatchServer, BatchService
from reflexq.local_model.chat_server import Reply, Request

_SECRETS = re.compile(rf"{SECRET}\w+?z")
_SERIALS_A_TASK = 1000


@dataclass
class Purchase:
    serial: int
    job: int
    worker: str | None
    """Each worker's key is its name. A line of a wave has none."""
    examples: int = 0
    secrets: frozenset[str] = frozenset()
    """Those that its prompt quoted."""
    answered: float = inf


class Hold:
    """Keeps one call waiting."""

    def __init__(self) -> None:
        self.caught, self.released = threading.Event(), threading.Event()


class CountingEndpoint(BatchServer):
    def __init__(self, workload: Workload, host: str) -> None:
        self.purchases: list[Purchase] = []
        self.last_heard: dict[str | None, float] = {}
        self.latency = 0.0
        self.provider = BatchService(self._sell_line, 0, 50_000, 200 * 10**6, inf)
        self._workload, self._random = workload, Random(workload.seed)
        self._serials = itertools.count(workload.numbers.start * _SERIALS_A_TASK)
        self._holds: list[Hold] = []
        super().__init__(self.provider, lambda _: None, self._sell, model="scripted", host=host)

    def hold_next(self) -> Hold:
        self._holds.append(hold := Hold())
        return hold

    def _sell(self, request: Request) -> Reply:
        self.last_heard[request.api_key] = time.time()
        purchase, reply = self._note(request, request.api_key)
        with suppress(IndexError):
            hold = self._holds.pop()
            hold.caught.set()
            hold.released.wait()
        time.sleep(self.latency * self._random.uniform(0.75, 1.25))
        purchase.answered = time.time()
        return reply

    def _sell_line(self, request: Request) -> Reply:
        return self._note(request, None)[1]

    def _note(self, request: Request, worker: str | None) -> tuple[Purchase, Reply]:
        job, serial = self._workload.job_of(request), next(self._serials)
        secrets = frozenset(_SECRETS.findall(request.text))
        purchase = Purchase(serial, job.number, worker, examples_in(request), secrets)
        self.purchases.append(purchase)
        return purchase, Reply(job.reply(request, serial), 100, 10)
