"""How quick and how exact is recall in a large namespace?

    python benchmarks/recall_at_scale.py --data FOLDER [--lessons 100000 --lessons 1000000]

Embedding a million texts would take hours. So 1,200 public questions are embedded, and each lesson
and example gets a random mix of one's vector with two of its 30 nearest and a little noise. They
are in the real ledger and Chroma. The timed call is `Memory.recall`, on other questions of the same
sets, each embedded as it is asked. Exact search is the 48 nearest by a scan of every vector.
"""

import argparse
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from chaos.cluster import Cluster, scratch_folder, wait_for
from public_data import parser_with_data, read_rows

from reflexq import Client
from reflexq.memory.index.chroma import Chroma
from reflexq.memory.index.embedder import Embedder
from reflexq.memory.index.sync import address
from reflexq.memory.lesson import Lesson, Source, digest
from reflexq.memory.sentences import embeddable
from reflexq.memory.store.lessons import LessonStore
from reflexq.stack.child import is_listening
from reflexq.workers.settings.environment import load_settings

NEAREST, PAGE = 48, 500


def questions(data: Path) -> list[str]:
    sets = {"gsm8k.jsonl": "question", "mbpp.jsonl": "text", "geoquery/train.jsonl": "question"}
    found = sorted({row[field] for name, field in sets.items() for row in read_rows(data / name)})
    Random(0).shuffle(found)
    return found


def unit(vectors: Any) -> Any:
    vectors = np.asarray(vectors, dtype=np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def mixed(seeds: Any) -> Iterator[Any]:
    """Pages of vectors, for ever."""
    random, near = np.random.default_rng(0), np.argsort(-seeds @ seeds.T)[:, :31]
    while True:
        first = random.integers(len(seeds), size=PAGE)
        others = near[first[:, None], random.integers(1, 31, size=(PAGE, 2))]
        blend = seeds[first] + (seeds[others] * random.random((PAGE, 2, 1))).sum(axis=1)
        yield unit(unit(blend) + 0.3 * unit(random.normal(size=blend.shape)))


class Namespace:
    """Half lessons and half examples."""

    def __init__(self, cluster: Cluster, texts: list[str], seeds: Any) -> None:
        self.store = LessonStore(cluster.redis, "large")
        self.chroma = Chroma(cluster.chroma_url, 600)
        self.store.eviction.set_capacity(10**9)
        self.collections = {
            name: self.chroma.open(*address(self.store, name, load_settings().embedder))
            for name in ("tasks", "examples")
        }
        self.pages: list[Any] = []
        self._texts, self._vectors = texts, mixed(seeds)

    def grow_to(self, size: int) -> None:
        while (start := len(self.pages) * PAGE) < size // 2:
            self.pages.append(next(self._vectors))
            for name, add in (("tasks", self._add_lesson), ("examples", self._add_example)):
                entries = list(map(add, range(start, start + PAGE)))
                self.chroma.add(self.collections[name], entries, self.pages[-1])
        log = self.store.index_log
        for collection in self.collections.values():
            log.advance(collection.id, log.position, log.state("tasks").run)

    def share_of_exact(self, vectors: Any) -> float:
        cosines, hits = np.hstack([vectors @ page.T for page in self.pages]), 0
        for vector, row in zip(vectors, cosines, strict=True):
            found = self.chroma.nearest(self.collections["tasks"], vector.tolist(), NEAREST)
            exact = set(np.argpartition(-row, NEAREST)[:NEAREST])
            hits += len(exact & {int(entry.id.partition(":")[0]) for entry in found})
        return hits / NEAREST / len(vectors)

    def _add_lesson(self, number: int) -> str:
        text = f"In case {number}, convert every amount to one unit before you add them up."
        return self._added(Lesson(id=str(number), text=text), f"Task {number}")

    def _add_example(self, number: int) -> str:
        task = f"{self._texts[number % len(self._texts)]} This is case {number}."
        example = Lesson(id=f"e{number}", kind="example", text=str(number), question=task)
        return self._added(example, task)

    def _added(self, lesson: Lesson, task: str) -> str:
        self.store.add(lesson, Source(task=task))
        return f"{lesson.id}:{digest(task)}"


def timed(call: Callable[[str], Any], texts: list[str]) -> tuple[list[Any], str]:
    """What each call returns, and their median and 95th percentile."""
    returned, times = [], []
    for text in texts:
        began = time.perf_counter()
        returned.append(call(text))
        times.append(1000 * (time.perf_counter() - began))
    return returned, "{:.0f} ms; {:.0f} ms".format(*np.percentile(times, [50, 95]))


def measure(cluster: Cluster, given: argparse.Namespace) -> None:
    embedder, texts = Embedder(load_settings().embedder), questions(given.data)
    seeds, texts = texts[: given.seeds], texts[given.seeds :]
    namespace = Namespace(cluster, seeds, unit(embedder.embed(list(map(embeddable, seeds)))))
    print("| size | median; 95th percentile | embedding alone | share of exact | recalled any |")
    with Client(redis_url=cluster.redis_url) as client:
        memory = client.memory("large")
        for turn, size in enumerate(sorted(given.lessons or [100_000])):
            namespace.grow_to(size)
            memory.recall("The first call loads the embedder and the index.")
            asked = texts[turn * given.questions :][: given.questions]
            recalls, whole = timed(memory.recall, asked)
            vectors, alone = timed(lambda text: embedder.embed([embeddable(text)])[0], asked)
            share, hits = (
                namespace.share_of_exact(unit(vectors)),
                sum(bool(one.lessons) for one in recalls),
            )
            cells = f"{whole} | {alone} | {share:.1%} | {hits} of {len(asked)}"
            print(f"| {size:,} | {cells} |", flush=True)


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument(
        "--lessons", type=int, action="append", help="with the examples. One size or two"
    )
    parser.add_argument("--seeds", type=int, default=1200, help="questions to mix, at least 31")
    parser.add_argument("--questions", type=int, default=200, help="recalls to time")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with scratch_folder() as folder, Cluster(folder) as cluster:
        cluster.add("chroma", "serve", "chroma")
        os.environ["REFLEXQ_CHROMA_URL"] = cluster.chroma_url
        wait_for("Chroma", lambda: is_listening(cluster.host, urlsplit(cluster.chroma_url).port))
        measure(cluster, given)


if __name__ == "__main__":
    main()
