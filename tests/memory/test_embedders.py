"""Embedders that are not this process's own: an endpoint's, and another worker's."""

import json
import signal
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from reflexq import Client, InputError
from reflexq.memory.index import sharing
from reflexq.memory.index.sharing import SharedEmbedder
from reflexq.memory.store.lessons import LessonStore
from reflexq.pipelines.errors import Blocked, Unavailable
from reflexq.testing import ScriptedEndpoint
from reflexq.workers.calls.embedders import embedder_for
from reflexq.workers.settings.environment import load_settings
from tests.memory.test_store import WordCounts
from tests.support import calling, charges, eventually, running

KEY, NAME = "sk-for-vectors", "vectors:small"


class Embeddings(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        self.server.texts += texts
        self.server.keys.add(self.headers["authorization"])
        rows = [{"index": i, "embedding": v} for i, v in enumerate(self.server.model.embed(texts))]
        status, reply = self.server.reply or (200, {"data": rows[::-1]})
        body = json.dumps(reply).encode()
        self.send_response(status if self.path == "/v1/embeddings" else 404)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
        server.texts, server.keys, server.reply, server.model = [], set(), None, WordCounts()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        config = tmp_path / "config.toml"
        config.write_text(f'[endpoints.vectors]\nbase_url = "{server.url}"\nkey_env = "ITS_KEY"')
        monkeypatch.setenv("REFLEXQ_CONFIG", str(config))
        monkeypatch.setenv("ITS_KEY", KEY)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-for-chat")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_batch_has_each_task_embedded_once_and_before_its_turn(server, fresh_home, monkeypatch):
    tasks = charges(6)

    def answer(request):
        # One task runs at a time, so the second text can only have been embedded ahead.
        eventually(lambda: len({task["prompt"] for task in tasks} & {*server.texts}) > 1, 30)
        return "0"

    monkeypatch.setenv("REFLEXQ_EMBEDDER", NAME)
    with ScriptedEndpoint(answer, api_key="sk-for-chat") as endpoint, Client() as client:
        client.memory("ours").teach(charges(1, start=50))
        options = calling(endpoint, memory="retrieved", namespace="ours", strategy="feedback")
        batch = client.submit(tasks, concurrency=1, max_trials=2, withhold=False, **options)
        assert all(result.trials[0].examples for result in batch.as_completed())
        assert server.keys == {f"Bearer {KEY}"}
        assert Counter(server.texts) == Counter(t["prompt"] for t in charges(1, 50) + tasks)
        redis = client._backend.redis
        assert redis.keys("*:recent")
        batch.delete(lessons=True)
        assert not redis.keys("*:recent*")
        assert redis.hlen("reflexq:memory:ours:vectors:examples") == 1

        monkeypatch.delenv("REFLEXQ_EMBEDDER")
        with Client() as unasked, pytest.raises(InputError, match="sends tasks to an endpoint"):
            unasked.submit(tasks, **options)


def test_nothing_goes_to_a_url_that_the_stack_or_the_namespace_did_not_have(
    server, fresh_home, monkeypatch, tmp_path
):
    monkeypatch.setenv("REFLEXQ_EMBEDDER", NAME)
    other = tmp_path / "other.toml"
    other.write_text(f'[endpoints.vectors]\nbase_url = "{server.url}/other"')
    with Client() as first:
        for unit in ("cents", "euros", "yen"):
            first.memory("ours").add(f"Count in {unit}.", task="Pay the bill.")
        assert first.memory("ours").search("Pay.")
        server.texts.clear()
        monkeypatch.setenv("REFLEXQ_CONFIG", str(other))
        with Client() as second, pytest.raises(InputError, match=f"an endpoint, {server.url}\\."):
            second.submit(charges(1), model="any", base_url=server.url)
    with Client() as later, pytest.raises(Blocked, match="was indexed with"):
        later.memory("ours").consolidate(model="any", base_url=server.url)
    assert not server.texts


def test_teaching_outlasts_a_refusal_and_another_size_of_vector_is_explained(
    server, fresh_home, monkeypatch, caplog
):
    monkeypatch.setenv("REFLEXQ_EMBEDDER", NAME)
    with Client() as client:
        memory, server.reply = client.memory("ours"), (401, {"error": {"message": "No."}})
        memory.teach(charges(1100))
        assert LessonStore(client._backend.redis, "ours").size("examples") == 1100
        assert "The embedder" in caplog.text
        server.reply = None
        assert memory.recall("Charge 7 dollars.", min_similarity=0).examples
        server.model = WordCounts(size=8)
        with pytest.raises(Blocked, match="lessons reindex"):
            memory.recall("Another text.")
        memory.add("Count in cents.", task="Charge 7 dollars.")
        with pytest.raises(Blocked, match="lessons reindex"):
            memory.recall("A third.")


def test_an_endpoint_s_vectors_come_back_in_order_and_are_named_for_its_url(server):
    embedder, texts = embedder_for(load_settings(), NAME, is_worker=False), ["a b", "c", "a b"]
    assert np.allclose(embedder.embed(texts), WordCounts().embed(texts))
    assert (server.texts, embedder.name) == (["a b", "c"], f"small at {server.url}")


@pytest.mark.parametrize(
    ("status", "reply", "kind"),
    [
        (401, {"error": {"message": f"No such key: {KEY}"}}, Blocked),
        (400, {"error": {"message": "This model's maximum context length is 8."}}, Blocked),
        (404, {"error": {"message": "No such model."}}, Blocked),
        (429, {"error": {"message": "Slow down."}}, Unavailable),
        (200, "<html>", Unavailable),
        (200, {"data": []}, Unavailable),
        *((200, {"data": [{"embedding": v}]}, Unavailable) for v in ("AAAA", [0, 0], [np.nan], [])),
    ],
)
def test_an_endpoint_s_failure_is_no_task_s_fault_and_is_not_cached(server, status, reply, kind):
    embedder, server.reply = embedder_for(load_settings(), NAME, is_worker=False), (status, reply)
    with pytest.raises(kind, match=f'(?s)The embedder "small" failed.*{server.url}') as failure:
        embedder.embed(["text"])
    assert KEY not in str(failure.value)
    server.reply = None
    assert embedder.embed(["text"])


def test_an_unknown_endpoint_is_refused_with_the_known_ones(server):
    with pytest.raises(InputError, match=r'Did you mean "vectors".*ollama'):
        embedder_for(load_settings(), "vector:small")


OWNER = """
import sys, time, pathlib, numpy
from reflexq.memory.index.sharing import SharedEmbedder
embedder = SharedEmbedder("model", pathlib.Path(sys.argv[1]), may_serve=True)
embedder._model = lambda texts: time.sleep(1.5 * ("slow" in texts)) or numpy.ones((len(texts), 1))
print(embedder.embed(["first"]), flush=True)
time.sleep(60)
"""


def test_one_worker_embeds_for_the_machine_until_it_freezes_or_dies(monkeypatch, tmp_path_factory):
    sockets = tmp_path_factory.mktemp("run")

    def process(mark, may_serve):
        embedder = SharedEmbedder("model", sockets, may_serve=may_serve)
        embedder._model = lambda texts: np.full((len(texts), 1), mark)
        return embedder

    with running(sys.executable, "-c", OWNER, sockets, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        worker, client = process(2, may_serve=True), process(3, may_serve=False)
        assert worker.embed(["a", "b"]) == client.embed(["a", "c"]) == [[1], [1]]
        monkeypatch.setattr(sharing, "_SILENT_SECONDS", 1.2)
        impatient = process(4, may_serve=True)
        assert impatient.embed(["a"]) == impatient.embed(["slow"]) == [[1]]
        owner.send_signal(signal.SIGSTOP)
        frozen = impatient.embed(["b"])
        owner.kill()
        assert frozen == [[4]]
        owner.wait()
        assert worker.embed(["d"]) == client.embed(["e"]) == [[2]]
