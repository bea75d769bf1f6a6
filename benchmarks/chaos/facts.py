"""Gathers all that the audit judges a finished round by."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from chaos.campaign import Fault
from chaos.cluster import Stuck, wait_for
from chaos.endpoint import Purchase
from chaos.scene import NAMESPACE, Scene
from chaos.user import Correction, User
from chaos.workload import SECRET, Job
from reflexq import Result
from reflexq.batches.erasure import rewrite_redis_files
from reflexq.memory.index.chroma import Chroma, CollectionGone
from reflexq.memory.index.chroma_client import run
from reflexq.memory.index.sync import address
from reflexq.memory.store.index_log import lesson_of
from reflexq.memory.store.keys import IndexName
from reflexq.memory.store.lessons import LessonStore
from reflexq.workers.ledger.keys import batch_key

_PAGE = 500


class Kept(NamedTuple):
    """A lesson or an example, as the memory holds it."""

    text: str
    sources: int = 1
    is_findable: bool = True


@dataclass
class Facts:
    jobs: dict[int, Job]
    """Those of the batches that were not deleted."""
    results: list[Result]
    endings: Counter[int]
    """How often the ledger says that each job ended."""
    edits: Counter[int]
    """How often it says that a person changed each."""
    purchases: list[Purchase]
    recorded: set[int]
    begun: dict[int, float]
    faults: list[Fault]
    crashes: list[str]
    corrections: dict[int, Correction]
    deletions: dict[str, float]
    files_with_secrets: set[str]
    memory: list[Kept]
    earlier_memory: set[str]
    """The texts that it held when the round began."""


def gather(scene: Scene, user: User, faults: list[Fault], earlier_memory: set[str]) -> Facts:
    workload, witness = scene.workload, scene.witness
    # A wave that was bought twice may never have been collected.
    scene.endpoint.provider.end_all("completed")
    wait_for("the corrections to be taught", lambda: not scene.redis.exists("reflexq:untaught"))
    endings, edits = _changes(scene)
    return Facts(
        jobs={job.number: job for name in workload.kept for job in workload.batches[name]},
        results=[one for name in workload.kept for one in _results(scene, name)],
        endings=endings,
        edits=edits,
        purchases=scene.endpoint.purchases,
        recorded=witness.recorded,
        begun=witness.begun,
        faults=faults,
        crashes=scene.cluster.crashes(),
        corrections=user.corrections,
        deletions=user.deletions,
        files_with_secrets=_files_with_secrets(scene),
        memory=_memory(scene),
        earlier_memory=earlier_memory,
    )


def _results(scene: Scene, batch: str) -> list[Result]:
    if batch != scene.workload.direct:
        return scene.client.batch(batch).results()
    return list(map(Result.model_validate_json, scene.results.read_text().splitlines()))


def _changes(scene: Scene) -> tuple[Counter[int], Counter[int]]:
    endings, edits = Counter[int](), Counter[int]()
    for name in scene.workload.kept:
        for entry in scene.redis.lrange(batch_key(name, "finished"), 0, -1):
            job = scene.workload.batches[name][int(entry.removeprefix("!"))]
            (endings if entry.isdigit() else edits)[job.number] += 1
    return endings, edits


def _files_with_secrets(scene: Scene) -> set[str]:
    """As the deletions left them, and again with all of Redis written out uncompressed."""
    as_left = scene.files_holding(SECRET)
    scene.redis.config_set("rdbcompression", "no")
    rewrite_redis_files(scene.redis)
    return as_left | scene.files_holding(SECRET)


def _memory(scene: Scene) -> list[Kept]:
    store, kept = LessonStore(scene.redis, NAMESPACE), list[Kept]()
    for category, index in (("lessons", "tasks"), ("examples", "examples")):
        stored = {one.id: one for one in store.all(category)}
        in_use = {id for id, one in stored.items() if one.state != "retired"}
        hidden, ids = in_use - _findable(scene, store, index, in_use), iter(stored)
        while page := list(islice(ids, _PAGE)):
            sources = store.sources_of_examples(page)
            kept += [Kept(stored[id].text, len(sources[id]), id not in hidden) for id in page]
    return kept


def _findable(scene: Scene, store: LessonStore, index: IndexName, wanted: set[str]) -> set[str]:
    """Those that a query returns. Not by way of recall, which would first mend the index."""
    chroma, entries = Chroma(scene.cluster.chroma_url), list[str]()
    where = address(store, index, store.index_log.embedder())

    def is_filled() -> bool:
        with suppress(CollectionGone):
            entries[:] = run(chroma.find(*where).remote.get(include=[]), seconds=60)["ids"]
        return wanted <= set(map(lesson_of, entries))

    with suppress(Stuck):
        wait_for("the last entries to be indexed", is_filled)
    if not entries:
        return set()
    collection = chroma.find(*where)
    [vector] = run(collection.remote.get(limit=1, include=["embeddings"]), 60)["embeddings"]
    pages = (entries[start : start + _PAGE] for start in range(0, len(entries), _PAGE))
    found = (chroma.nearest(collection, vector.tolist(), len(page), page) for page in pages)
    return {lesson_of(one.id) for page in found for one in page}
