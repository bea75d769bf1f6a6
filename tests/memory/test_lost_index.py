"""Each text is embedded once, and a search waits while an index that Chroma lost is refilled."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from reflexq.backend import Backend
from reflexq.memory.index.chroma import Chroma
from reflexq.memory.index.chroma_client import CHANGES_A_SAVE
from reflexq.memory.index.sync import Index, address
from reflexq.memory.lesson import lesson_id
from reflexq.memory.store.index_log import lesson_of
from reflexq.memory.store.keys import Condition
from reflexq.memory.store.lessons import LessonStore
from reflexq.stack.child import free_port
from reflexq.workers.settings.environment import load_settings
from tests.memory.support import add, lessons_in_chroma
from tests.memory.test_store import WordCounts
from tests.workers.support import redis_server

LESSONS = 600


class Counting(WordCounts):
    def __init__(self, name="words", meanwhile=lambda: None):
        super().__init__(name)
        self.texts, self._meanwhile = [], meanwhile

    def embed(self, texts):
        self.texts += texts
        self._meanwhile()
        return super().embed(texts)


@pytest.fixture
def chroma(stack):
    return Chroma(stack.chroma_url())


@pytest.fixture
def large(store):
    for number in range(LESSONS):
        add(store, f"Follow rule {number}.", f"job{number} item{number}")
    yield store
    store.delete(*(lesson.id for lesson in store.all("lessons")))


def kept(redis, store):
    return set(map(lesson_of, redis.hkeys(f"reflexq:memory:{store.namespace}:vectors:tasks")))


def found(index, store, text, count=1, among=None):
    return [lesson_of(one.id) for one in index.search(store, "tasks", text, count, among)]


def test_searches_wait_for_a_lost_index_whose_refilling_embeds_nothing(chroma, large):
    first = Index(chroma, WordCounts())
    before = first.search(large, "tasks", "job599 item599", 5)
    chroma.drop(*address(large, "tasks", "words"))
    first.embedder = Counting()
    workers = [first, Index(chroma, first.embedder)] * 2
    with ThreadPoolExecutor(4) as pool:
        for after in pool.map(lambda one: one.search(large, "tasks", "job599 item599", 5), workers):
            assert [one[1] for one in after] == pytest.approx([one[1] for one in before], abs=1e-4)
    assert set(first.embedder.texts) == {"job599 item599"}
    assert chroma.count(chroma.find(*address(large, "tasks", "words"))) == LESSONS


def test_one_worker_indexes_the_newest_entries_for_all(stack, chroma, store):
    index, other = Index(chroma, WordCounts()), Index(chroma, Counting())
    new = [add(store, f"Use {word}.", f"pay {word} now") for word in ("cents", "euros", "yen")]
    assert found(index, store, "pay euros now") == [new[1]]
    assert lessons_in_chroma(stack, store) == set(new)
    assert found(other, store, "pay euros now") == [new[1]]
    assert other.embedder.texts == ["pay euros now"]


@contextmanager
def restarted_from(folder, dump=None):
    """A store on a Redis of its own, which begins with the snapshot, or else with the last."""
    if dump:
        (folder / "dump.rdb").write_bytes(dump)
    port = free_port()
    with redis_server(folder, f"redis://127.0.0.1:{port}", port=port) as redis:
        yield LessonStore(redis, "restored"), lambda: redis.save() and folder / "dump.rdb"


def test_a_redis_that_is_restored_finds_just_what_it_held(chroma, tmp_path):
    with restarted_from(tmp_path) as (store, save):
        index, old = Index(chroma, WordCounts()), add(store, "Use cents.", "pay cents now")
        index.refresh(store)
        backup = save().read_bytes()
        store.delete(old)
        new = add(store, "Use euros.", "pay euros now")
        assert found(index, store, "pay now", 5) == [new]
    with restarted_from(tmp_path, backup) as (store, _):
        assert found(index, store, "pay now", 5) == [old]


def test_a_write_that_a_failover_cuts_in_two_hides_no_later_lesson(chroma, tmp_path):
    with restarted_from(tmp_path) as (store, save):
        index, old = Index(chroma, WordCounts()), add(store, "Use cents.", "pay cents now")
        index.refresh(store)
        save()
        add(store, "This is lost.", "pay yen now")
        index.refresh(store)
        collection = chroma.find(*address(store, "tasks", "words")).id
        late = store.index_log.state("tasks", collection)
    with restarted_from(tmp_path) as (store, _):
        index.refresh(store)
        store.index_log.advance(collection, late.given, late.run)
        later = add(store, "Use euros.", "pay euros now")
        assert set(found(index, store, "pay now", 5)) == {old, later}


def test_a_task_s_vector_serves_every_worker_until_its_batch_is_deleted(stack, chroma, store):
    add(store, "Use cents.", "pay")
    running = LessonStore(stack.redis, store.namespace, [Condition("no", "state", "x", False)])
    Index(chroma, WordCounts()).search(running, "tasks", "send euros", 1)
    add(store, "Use euros.", "send euros")
    other = Index(chroma, Counting())
    other.search(running, "tasks", "send euros", 1)
    assert other.embedder.texts == ["Use euros."]

    store.vectors.drop_recent()
    late = LessonStore(stack.redis, store.namespace, [Condition("no", "state", "x")])
    other.search(late, "tasks", "send euros", 1)
    assert not store.vectors.recent("words", ["send euros"])


def test_a_vector_goes_with_its_text_even_if_it_was_being_made(stack, chroma, store):
    stays, goes = add(store, "Use cents."), add(store, "Use euros.")
    Index(chroma, WordCounts()).refresh(store)
    store.delete(goes)
    assert kept(stack.redis, store) == {stays}

    late = add(store, "Use yen.")
    index = Index(chroma, Counting(meanwhile=lambda: store.delete(late)))
    index.refresh(store)
    index.refresh(store)
    assert kept(stack.redis, store) == lessons_in_chroma(stack, store) == {stays}


def test_another_embedder_uses_none_of_the_kept_vectors(chroma, store):
    add(store, "Use cents.", "pay")
    Index(chroma, WordCounts()).refresh(store)
    other = Index(chroma, Counting("other"))
    other.rebuild(store)
    assert {"Use cents.", "pay"} < set(other.embedder.texts)


def test_vectors_are_kept_within_the_capacity_and_half_of_redis(chroma, name, tmp_path):
    socket, index = tmp_path / "redis.sock", Index(chroma, WordCounts())
    with redis_server(tmp_path, f"unix://{socket}", port=0, unixsocket=socket) as redis:
        store, key = LessonStore(redis, name), f"reflexq:memory:{name}:vectors:tasks"
        store.eviction.set_capacity(3)
        for number in range(5):
            add(store, "Use cents.", f"job{number}")
        redis.config_set("maxmemory", redis.info("memory")["used_memory"] * 3 // 2)
        assert len(found(index, store, "job1", 9)) == 5
        assert redis.hlen(key) == 0

        redis.config_set("maxmemory", 0)
        chroma.drop(*address(store, "tasks", "words"))
        assert len(found(index, store, "job1", 9)) == 5
        assert redis.hlen(key) == 3


def test_workers_can_all_make_a_namespace_s_first_searches_at_once(stack, store):
    workers = [Index(Chroma(stack.chroma_url()), WordCounts()) for _ in range(3)]

    def learn_and_search(number):
        text, failure = f"Follow rule {number}.", f"The field named owner{number} was left empty."
        add(store, text, f"job{number}", failure=failure)
        name, asked = (("tasks", f"job{number}"), ("failures", failure))[number % 2]
        entries = workers[number % 3].search(store, name, asked, 12)
        assert lesson_id(text) in {lesson_of(entry.id) for entry in entries}

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(learn_and_search, range(12)))


def test_a_collection_that_chroma_can_no_longer_read_is_made_again(fresh_home):
    with closing(Backend(load_settings())) as backend:
        store, url = LessonStore(backend.redis, "damaged"), backend.chroma_url()
        for number in range(CHANGES_A_SAVE):
            add(store, "Use cents.", f"job{number} item{number}")
        assert Index(Chroma(url), WordCounts()).search(store, "tasks", "job7 item7", 1)
    [written] = (fresh_home / "chroma").glob("*/*.pickle")
    written.write_bytes(written.read_bytes()[:10])
    with closing(Backend(load_settings())) as backend:
        store, url = LessonStore(backend.redis, "damaged"), backend.chroma_url()
        assert Index(Chroma(url), WordCounts()).search(store, "tasks", "job7 item7", 1)
