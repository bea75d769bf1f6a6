"""The ledger's lessons and their index, on real Redis and Chroma, with a stand-in embedder."""

import secrets
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexq.memory.index.chroma import Chroma
from reflexq.memory.index.search import Search
from reflexq.memory.index.sync import Index, address
from reflexq.memory.lesson import lesson_id
from reflexq.memory.recall import recall_relevant
from reflexq.memory.store.eviction import Eviction
from reflexq.memory.store.keys import Keyspace
from reflexq.memory.store.lessons import LessonStore
from reflexq.pipelines.errors import Blocked
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run
from reflexq.pipelines.task import Task
from tests.memory.support import CHARGE, add, lessons_in_chroma

TEXTS = [f"Follow rule {n}." for n in range(6)]
changes = st.lists(
    st.tuples(st.just("add"), st.sampled_from(TEXTS), st.sampled_from(["red", "green", "blue"]))
    | st.tuples(st.sampled_from(["delete", "pinned", "retired", "fixes"]), st.sampled_from(TEXTS))
    | st.tuples(st.just("capacity"), st.integers(1, 6))
    | st.tuples(st.just("index"), st.none()),
    min_size=8,
    max_size=30,
)


class WordCounts:
    def __init__(self, name="words", size=64):
        self.name, self._size = name, size

    def embed(self, texts):
        places = [[zlib.crc32(word.encode()) % self._size for word in t.split()] for t in texts]
        return [[found.count(n) + 0.01 for n in range(self._size)] for found in places]


class Model:
    """What a namespace should hold, oldest first."""

    def __init__(self):
        self.lessons, self.capacity = {}, 4

    def apply(self, store, kind, subject, task=None):
        if kind == "add":
            add(store, subject, task)
            fresh = {"tasks": set(), "state": None, "fixes": 0}
            self.lessons.setdefault(subject, fresh)["tasks"].add(task)
        elif kind == "capacity":
            store.eviction.set_capacity(subject)
            self.capacity = subject
        elif kind == "delete":
            store.delete(lesson_id(subject))
            self.lessons.pop(subject, None)
        elif kind == "fixes":
            store.add_evidence([(lesson_id(subject), "fixes")])
            self.lessons.get(subject, {"fixes": 0})["fixes"] += 1
        elif subject in self.lessons:
            store.set_state(lesson_id(subject), kind)
            self.lessons[subject]["state"] = kind
        if kind in ("add", "capacity"):
            self._forget()

    def _forget(self):
        unpinned = [text for text, kept in self.lessons.items() if kept["state"] != "pinned"]
        unpinned.sort(key=lambda t: (not self.lessons[t]["state"], self.lessons[t]["fixes"]))
        for text in unpinned[: max(0, len(self.lessons) - self.capacity)]:
            del self.lessons[text]


@pytest.fixture
def index(stack):
    return Index(Chroma(stack.chroma_url()), WordCounts())


@settings(max_examples=30)
@given(changes)
def test_after_any_changes_the_ledger_and_chroma_hold_just_what_they_should(stack, index, changes):
    store, model = LessonStore(stack.redis, f"test-{secrets.token_hex(4)}"), Model()
    store.eviction.set_capacity(model.capacity)
    for change in changes:
        index.refresh(store) if change[0] == "index" else model.apply(store, *change)
        held = [(one.text, {s.task for s in store.sources(one.id)}) for one in store.all("lessons")]
        assert held == [(text, kept["tasks"]) for text, kept in model.lessons.items()]
    index.refresh(store)
    live = [text for text, kept in model.lessons.items() if kept["state"] != "retired"]
    assert lessons_in_chroma(stack, store) == set(map(lesson_id, live))


def test_wordings_written_at_once_are_one_lesson_found_by_every_source(store, index):
    wordings = ["Amounts are in cents.", "Use cents for amounts.", "The amount must be in cents"]
    tasks = [f"job{n} item{n} case{n}" for n in range(24)]
    with ThreadPoolExecutor(8) as pool:
        [lesson] = set(pool.map(lambda n: add(store, wordings[n % 3], tasks[n]), range(24)))
    sources = store.sources(lesson)
    assert sorted(source.task for source in sources) == sorted(tasks)
    assert sum(source.wording is not None for source in sources) == 16
    assert all(Search(store, index).matches("tasks", task, 0.3) for task in tasks)


def test_the_cap_holds_when_many_workers_write_at_once(store):
    store.eviction.set_capacity(40)
    proven = add(store, "Use cents.", fixes=1)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: add(store, f"Follow rule {n}."), range(200)))
    assert 38 <= store.size("lessons") <= 40
    assert store.get([proven])


def test_an_eviction_does_not_hold_the_texts_that_it_will_delete(stack, store):
    ids = [add(store, f"Follow rule {n}.") for n in range(50)]

    def of_a_megabyte_each(category):
        return (one.replacing(text=one.text.ljust(2**20)) for one in store.all(category))

    keyspace = Keyspace(stack.redis, store.namespace)
    eviction = Eviction(keyspace, of_a_megabyte_each, store.mark_harmful)
    tracemalloc.start()
    try:
        eviction.set_capacity(1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10 * 2**20
    assert list(store.get(ids)) == ids[-1:]


def test_a_retired_lesson_with_many_sources_does_not_hide_the_others(store, index):
    for n in range(60):
        add(store, "Pay in dollars.", f"{CHARGE} {n}", state="retired")
    wanted = add(store, "Use cents.", f"{CHARGE} Do it today, please.")
    assert [
        one.id for one in recall_relevant(store, index, Task(prompt=CHARGE), Run(), Options()).shown
    ] == [wanted]


def test_another_embedder_is_refused_until_the_index_is_rebuilt(stack, store, index):
    lesson = add(store, "Use cents.")
    index.refresh(store)
    other = Index(Chroma(stack.chroma_url()), WordCounts("other", size=32))
    with pytest.raises(
        Blocked, match=f'"words", not "other".*reindex --namespace {store.namespace}'
    ):
        other.search(store, "tasks", CHARGE, 1)
    other.rebuild(store)
    assert [match.lesson.id for match in Search(store, other).matches("tasks", CHARGE, 0.5)] == [
        lesson
    ]
    with pytest.raises(Blocked):
        index.search(store, "tasks", CHARGE, 1)


def test_an_entry_that_the_ledger_does_not_confirm_is_never_recalled(stack, store, index):
    lesson, chroma = add(store, "Use kilometres.", "How long is it?"), Chroma(stack.chroma_url())
    index.refresh(store)
    collection = chroma.find(*address(store, "tasks", "words"))
    chroma.add(collection, [f"{lesson}:forged"], index.embedder.embed([CHARGE]))
    assert [entry.id for entry in index.search(store, "tasks", CHARGE, 1)] == [f"{lesson}:forged"]
    assert Search(store, index).matches("tasks", CHARGE, 0.9) == []
