"""The ledger's counts, for Prometheus. docs/monitoring.md lists them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from redis import Redis

from reflexq.pipelines.models.prices import NANODOLLARS
from reflexq.workers.ledger.batches.ledger import Ledger
from reflexq.workers.ledger.totals.counters import LATENCY_BOUNDS, METRICS
from reflexq.workers.queues import JOBS, ROLES, queue_of, unserved_roles

Counts = Mapping[str, Counter[tuple[str, ...]]]

_BY_CALL = ["step", "model"]
# Each count's name in the ledger, and then its metric's name, labels and meaning.
_COUNTERS = {
    "calls": ("model_calls", _BY_CALL, "Replies received."),
    "input_tokens": ("input_tokens", _BY_CALL, "Tokens in prompts."),
    "output_tokens": ("output_tokens", _BY_CALL, "Tokens in replies."),
    "nanodollars": ("cost_dollars", _BY_CALL, "The cost of the calls that have a price."),
    "tasks": ("tasks", ["status"], "Tasks that have ended."),
    "passes": ("passes", ["trial"], "Tasks that have passed, by the trial that did."),
    "recalls": ("recalls", ["outcome"], "Trials that looked in the shared memory."),
    "outages": ("step_retries", ["cause"], "Steps that met a broken or busy service."),
    "repairs": ("repairs", ["cause"], "Steps that were published again."),
}


def exposition(redis: Redis) -> bytes:
    return generate_latest(_Ledger(redis))


class _Ledger(Collector):
    def __init__(self, redis: Redis) -> None:
        self._redis: Any = redis

    def collect(self) -> Iterator[Metric]:
        counts: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
        for field, count in self._redis.hgetall(METRICS).items():
            name, *labels = field.split("|", 2)
            counts[name][tuple(labels)] = int(count)
        for count, (name, label_names, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(f"reflexq_{name}", meaning, labels=label_names)
            for values, number in sorted(counts[count].items()):
                counter.add_metric(values, number / (NANODOLLARS if count == "nanodollars" else 1))
            yield counter
        yield _latency(counts)
        yield from self._gauges()

    def _gauges(self) -> Iterator[Metric]:
        redis, absent = self._redis, unserved_roles(self._redis)
        queues = [queue_of(job) for jobs in JOBS.values() for job in jobs]
        depths = {queue: redis.llen(queue) for queue in queues}
        yield _gauge("queue_depth", "queue", depths, "Messages that wait for a worker.")
        served = {role: int(role not in absent) for role in ROLES}
        yield _gauge("role_served", "role", served, "1 if the role has a live worker.")
        states = dict.fromkeys(("running", "paused", "finished", "cancelled"), 0)
        found = states | Counter(Ledger(redis).field_of_each("state").values())
        yield _gauge("batches", "state", found, "Batches in the ledger.")
        in_flight = redis.zcount("reflexq:all:calls", redis.time()[0] * 1000, "+inf")
        yield GaugeMetricFamily("reflexq_calls_in_flight", "Model calls under way.", in_flight)


def _gauge(name: str, label: str, values: Mapping[Any, int], meaning: str) -> Metric:
    gauge = GaugeMetricFamily(f"reflexq_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


def _latency(counts: Counts) -> Metric:
    name, meaning = "reflexq_model_call_seconds", "From a request to its whole reply."
    histogram = HistogramMetricFamily(name, meaning, labels=_BY_CALL)
    bounds = [floatToGoString(bound) for bound in LATENCY_BOUNDS]  # type: ignore[no-untyped-call]
    for labels, milliseconds in sorted(counts["milliseconds"].items()):
        within = accumulate(counts[f"within_{place}"][labels] for place in range(len(bounds)))
        histogram.add_metric(labels, list(zip(bounds, within, strict=True)), milliseconds / 1000)
    return histogram
