"""What `reflexq serve chroma` does with its files."""

import subprocess
import time
from contextlib import contextmanager

import httpx2
import pytest

from reflexq.memory.index.chroma import Chroma
from reflexq.memory.index.chroma_client import CHANGES_A_SAVE
from reflexq.memory.index.sync import Index
from reflexq.memory.store.lessons import LessonStore
from reflexq.stack.child import free_port, is_listening
from tests.memory.support import add
from tests.memory.test_store import WordCounts
from tests.support import COMMAND, eventually, running
from tests.workers.support import redis_server

COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"


@pytest.fixture
def serving(fresh_home, monkeypatch):
    port = free_port()
    monkeypatch.setenv("REFLEXQ_CHROMA_URL", url := f"http://127.0.0.1:{port}")

    @contextmanager
    def serve():
        limited = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh"]
        with running(*limited, *COMMAND, "serve", "chroma", stdout=subprocess.DEVNULL):
            eventually(lambda: is_listening("127.0.0.1", port))
            yield Chroma(url)

    return serve


def test_recall_works_in_more_namespaces_than_chroma_can_keep_open(serving, tmp_path):
    socket = tmp_path / "redis.sock"
    with (
        serving() as chroma,
        redis_server(tmp_path, f"unix://{socket}", port=0, unixsocket=socket) as redis,
    ):
        index = Index(chroma, WordCounts())
        stores = [LessonStore(redis, f"project-{number}") for number in range(70)]
        for count, task in enumerate(("charge the card", "refund the card"), start=1):
            for store in stores:
                add(store, f"Follow rule {count}.", task)
                assert len(index.search(store, "tasks", task, 5)) == count
            # By now each has been closed to make room, and must come back whole.
            assert {len(index.search(store, "tasks", task, 5)) for store in stores} == {count}

        for number in range(CHANGES_A_SAVE):  # Chroma saves these, but not the next.
            # No two vectors are equal, since a search can miss one of many that are.
            rows, columns = divmod(number, 16)
            add(stores[0], "Follow rule 3.", "job" + " row" * rows + " column" * columns)
        index.refresh(stores[0])
        add(stores[0], "Follow rule 4.", "count the cards")
        for store in stores:
            index.search(store, "tasks", "job", 5)
        time.sleep(1)
        assert len(index.search(stores[0], "tasks", "job", 1000)) == CHANGES_A_SAVE + 3


def test_a_database_that_chroma_cannot_read_is_begun_again(serving, fresh_home):
    with serving() as chroma:
        chroma.open("tenant", "lost")
    (fresh_home / "chroma" / "chroma.sqlite3").write_text("Not a database. " * 500)
    with serving() as chroma:
        assert chroma.count(chroma.open("tenant", "new")) == 0


def test_a_folder_from_when_chroma_was_given_text_is_emptied_once(serving, fresh_home):
    def holds_the_word():
        files = filter(lambda path: path.is_file(), fresh_home.rglob("*"))
        return any(b"zanzibar" in path.read_bytes() for path in files)

    def ask(chroma, path="", body=None):
        address = f"{chroma.url}{COLLECTIONS}{path}"
        reply = httpx2.request("POST" if body else "GET", address, json=body, trust_env=False)
        return reply.raise_for_status().json()

    with serving() as chroma:
        row = {"ids": ["a"], "embeddings": [[1.0, 2.0]], "documents": ["Ship it to zanzibar."]}
        ask(chroma, f"/{ask(chroma, body={'name': 'old'})['id']}/add", row)
    (fresh_home / "chroma" / "vectors-only").unlink(missing_ok=True)
    assert holds_the_word()

    with serving() as chroma:
        assert not holds_the_word()
        ask(chroma, body={"name": "new"})
    with serving() as chroma:
        assert [collection["name"] for collection in ask(chroma)] == ["new"]
