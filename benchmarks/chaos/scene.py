"""A whole deployment at work on one round's batches, ready to be harmed."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chaos.cluster import START_SECONDS, Cluster, Stuck, wait_for
from chaos.endpoint import CountingEndpoint
from chaos.network import HUB, Machine
from chaos.witness import Witness
from chaos.workload import Workload
from reflexq import Batch, Client
from reflexq.memory.index.chroma import Chroma
from reflexq.pipelines.errors import Unavailable
from reflexq.workers.ledger.connection import connect
from reflexq.workers.ledger.keys import batch_key

NAMESPACE = "faults"


@dataclass(frozen=True)
class Plan:
    tasks: int
    faults: int
    rounds: int
    seed: int
    workers: int
    slots: int
    lease: float
    outage: float
    namespaces: bool
    only: list[str]
    plugins: list[str]

    def window(self, is_full: bool) -> int:
        """Twice as many tasks as there are slots, or too few to fill even one worker."""
        return 2 * self.workers * self.slots if is_full else self.slots - 1


@dataclass
class Scene:
    plan: Plan
    workload: Workload
    cluster: Cluster
    endpoint: CountingEndpoint
    witness: Witness
    machines: dict[str, Machine]
    client: Client
    redis: Any
    """Unlike the cluster's, it waits out an outage."""

    @property
    def workers(self) -> list[str]:
        return [f"worker{number}" for number in range(1, self.plan.workers + 1)]

    @property
    def options(self) -> dict[str, Any]:
        """All the others are the defaults."""
        models = {"model": "actor", "reflector_model": "reflector", "escalate_to": "strong"}
        return {**models, "base_url": self.endpoint.url, "namespace": NAMESPACE}

    @property
    def results(self) -> Path:
        return self.cluster.home("client") / "results.jsonl"

    def start(self) -> None:
        cluster, workload = self.cluster, self.workload
        cluster.add("chroma", "serve", "chroma")
        cluster.add("beat", "serve", "beat")
        for name in self.workers:
            self._add_worker(name)
        workload.write(cluster.home("client"))
        wait_for("Chroma to start", self.chroma_answers)
        wait_for("Redis's MONITOR", lambda: self.witness.is_watching)
        if workload.primer in workload.kept:
            self.submit(workload.primer).wait(START_SECONDS)
        self.endpoint.latency = 1
        cluster.add(
            "client",
            *("run", self._tasks_of(workload.direct), "--batch-id", workload.direct),
            *(f"--{name.replace('_', '-')}={value}" for name, value in self.options.items()),
            *("--out", self.results, "--concurrency", self.plan.window(True)),
            REFLEXQ_PLUGINS=",".join(self.plan.plugins),
        )
        wait_for("the batch to start", self.steps)
        wait_for("every worker to call the endpoint", lambda: not self.silent_workers(since=0))

    def submit(self, batch: str, **options: Any) -> Batch:
        return self.client.submit(self._tasks_of(batch), batch_id=batch, **self.options, **options)

    def set_load(self, is_full: bool) -> None:
        command, window = self.cluster.processes["client"].command, self.plan.window(is_full)
        if command[-1] != str(window):
            command[-1] = str(window)
            self.client.batch(self.workload.direct).resume(concurrency=window)

    def steps(self) -> dict[int, str | None]:
        """The step that each row in the direct batch's window is at."""
        rows = list(self.redis.smembers(batch_key(self.workload.direct, "active")))
        with self.redis.pipeline(transaction=False) as pipeline:
            for row in rows:
                pipeline.hget(batch_key(self.workload.direct, f"run:{row}"), "step")
            return dict(zip(map(int, rows), pipeline.execute(), strict=True))

    def share_done(self, batch: str = "") -> float:
        batch = batch or self.workload.direct
        return self.redis.hlen(batch_key(batch, "outcomes")) / len(self.workload.batches[batch])

    def await_share(self, share: float, batch: str = "") -> None:
        """Waits for as long as tasks keep ending."""
        while (done := self.share_done(batch)) < share:
            wait_for(f"a task to end {batch}".strip(), lambda: self.share_done(batch) > done)
            time.sleep(0.1)

    def require_running(self) -> None:
        state, reason = self.redis.hmget(batch_key(self.workload.direct), "state", "reason")
        if state != "running":
            raise Stuck(f"The batch is {state}, with faults still to come. {reason or ''}")

    def has_load(self, is_full: bool) -> bool:
        self.require_running()
        return len(self.steps()) == self.plan.window(is_full)

    def silent_workers(self, since: float) -> list[str]:
        return [name for name in self.workers if self.endpoint.last_heard.get(name, 0) <= since]

    def chroma_answers(self) -> bool:
        try:
            Chroma(self.cluster.chroma_url).heartbeat()
        except Unavailable:
            time.sleep(0.2)
            return False
        return True

    def files_holding(self, text: str) -> set[str]:
        """Of Redis's files, and the logs."""
        found = set[str]()
        for folder in ("redis", "logs"):
            for path in self.cluster.home(folder).rglob("*"):
                with suppress(FileNotFoundError, IsADirectoryError):
                    found |= {path.name} if text.encode() in path.read_bytes() else set()
        return found

    def _add_worker(self, name: str) -> None:
        plugins = [str(Path(__file__).with_name("short_waits.py")), *self.plan.plugins]
        self.cluster.add(
            name,
            *("worker", "--concurrency", self.plan.slots),
            through=self.machines[name].launcher if self.machines else (),
            REFLEXQ_LEASE_SECONDS=str(self.plan.lease),
            REFLEXQ_PLUGINS=",".join(plugins),
            OPENAI_BASE_URL=self.endpoint.url,
            OPENAI_API_KEY=name,
        )

    def _tasks_of(self, batch: str) -> Path:
        return self.cluster.home("client") / f"{batch}.jsonl"


@contextmanager
def staged(plan: Plan, workload: Workload, folder: Path) -> Iterator[Scene]:
    host = HUB if plan.namespaces else "127.0.0.1"
    with ExitStack() as stack:
        machines = {
            f"worker{number}": stack.enter_context(closing(Machine(number, folder)))
            for number in range(1, plan.workers + 1)
            if plan.namespaces
        }
        endpoint = CountingEndpoint(workload, host)
        endpoint.start()
        stack.callback(endpoint.stop)
        cluster = stack.enter_context(Cluster(folder, host))
        witness = stack.enter_context(closing(Witness(cluster.redis_url, workload)))
        os.environ["REFLEXQ_CHROMA_URL"] = cluster.chroma_url
        client = Client(redis_url=cluster.redis_url, home=folder / "user", plugins=plan.plugins)
        stack.enter_context(client)
        redis = stack.enter_context(connect(cluster.redis_url, patience=START_SECONDS))
        scene = Scene(plan, workload, cluster, endpoint, witness, machines, client, redis)
        scene.start()
        yield scene
