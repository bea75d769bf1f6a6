"""A whole deployment at work on one batch, ready to be harmed."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

from chaos.cluster import Cluster, Stuck, wait_for
from chaos.endpoint import CountingEndpoint
from chaos.network import HUB, Machine
from chaos.witness import BATCH, Witness
from chaos.workload import Workload
from reflexq.memory.index.chroma import Chroma
from reflexq.pipelines.errors import Unavailable


@dataclass(frozen=True)
class Plan:
    tasks: int
    seed: int
    workers: int
    slots: int
    lease: float
    outage: float
    namespaces: bool
    plugins: list[Path]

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
    random: Random

    @property
    def workers(self) -> list[str]:
        return [f"worker{number}" for number in range(1, self.plan.workers + 1)]

    @property
    def results(self) -> Path:
        return self.cluster.home("client") / "results.jsonl"

    def start(self) -> None:
        cluster = self.cluster
        plugins = [Path(__file__).with_name("short_visibility.py"), *self.plan.plugins]
        cluster.add("chroma", "serve", "chroma")
        cluster.add("beat", "serve", "beat")
        for name in self.workers:
            cluster.add(
                name,
                *("worker", "--concurrency", self.plan.slots),
                through=self.machines[name].launcher if self.machines else (),
                REFLEXQ_LEASE_SECONDS=str(self.plan.lease),
                REFLEXQ_PLUGINS=",".join(str(plugin.resolve()) for plugin in plugins),
                OPENAI_BASE_URL=self.endpoint.url,
                OPENAI_API_KEY=name,
            )
        tasks = self.workload.write(cluster.home("client"), self.random)
        wait_for("Chroma to start", self.chroma_answers)
        wait_for("Redis's MONITOR", lambda: self.witness.is_watching)
        cluster.add(
            "client",
            *("run", tasks, "--out", self.results, "--batch-id", BATCH),
            *("--model", "actor", "--reflector-model", "reflector"),
            # The audit must know each task's calls beforehand, so no retry is left to chance.
            *("--strategy", "reflexion"),
            *("--base-url", self.endpoint.url, "--concurrency", self.plan.window(True)),
        )
        wait_for("every worker to call the endpoint", lambda: not self.silent_workers(since=0))

    def set_load(self, is_full: bool) -> None:
        """As a user would: by running the same command with another `--concurrency`."""
        client, window = self.cluster.processes["client"], self.plan.window(is_full)
        if client.command[-1] != str(window):
            client.kill()
            client.command[-1] = str(window)
            client.start()
        wait_for(f"a window of {window} tasks", lambda: self._has_window(window))

    def require_running(self) -> None:
        if (state := self.witness.state()) != "running":
            raise Stuck(f"The batch is {state}, with faults still to come.")

    def silent_workers(self, since: float) -> list[str]:
        return [name for name in self.workers if self.endpoint.last_heard.get(name, 0) <= since]

    def chroma_answers(self) -> bool:
        try:
            Chroma(self.cluster.chroma_url).heartbeat()
        except Unavailable:
            time.sleep(0.2)
            return False
        return True

    def _has_window(self, window: int) -> bool:
        self.require_running()
        return len(self.witness.steps()) == window


@contextmanager
def staged(plan: Plan, folder: Path) -> Iterator[Scene]:
    host = HUB if plan.namespaces else "127.0.0.1"
    workload = Workload(plan.tasks, with_sql=plan.namespaces)
    with ExitStack() as stack:
        machines = {
            f"worker{number}": stack.enter_context(closing(Machine(number, folder)))
            for number in range(1, plan.workers + 1)
            if plan.namespaces
        }
        endpoint = CountingEndpoint(workload, host, plan.seed)
        endpoint.start()
        stack.callback(endpoint.stop)
        cluster = stack.enter_context(Cluster(folder, host))
        witness = stack.enter_context(closing(Witness(cluster.redis)))
        scene = Scene(plan, workload, cluster, endpoint, witness, machines, Random(plan.seed))
        scene.start()
        yield scene
