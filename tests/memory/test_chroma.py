"""What chromadb's client is kept from doing, against a real Chroma and servers that misbehave."""

import logging
import os
import secrets
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import psutil
import pytest

from reflexq.memory.index.chroma import Chroma, CollectionGone
from reflexq.pipelines.errors import Blocked, Unavailable


@pytest.fixture
def chroma(stack):
    return Chroma(stack.chroma_url())


@pytest.fixture
def tenant():
    return secrets.token_hex(16)


@pytest.fixture
def silent():
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def url_of(server):
    return f"http://127.0.0.1:{server.getsockname()[1]}"


def test_a_call_to_a_frozen_chroma_ends_and_closes_its_connection(silent, tenant):
    with pytest.raises(Unavailable, match=r"no reply within 0\.5 s"):
        Chroma(url_of(silent), timeout=0.5).open(tenant, "tasks")
    with silent.accept()[0] as connection:
        connection.settimeout(20)
        while connection.recv(4096):
            pass


def test_calls_that_queue_behind_a_timeout_fail_without_waiting_for_their_own(silent, tenant):
    chroma, connections = Chroma(url_of(silent), timeout=2), 0
    with ThreadPoolExecutor(24) as pool:
        calls = [pool.submit(chroma.open, tenant, "tasks") for _ in range(24)]
    assert {type(call.exception()) for call in calls} == {Unavailable}
    silent.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            silent.accept()[0].close()
            connections += 1
    assert connections < 24


def test_no_error_or_log_names_a_tenant(chroma, tenant, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(CollectionGone) as unknown:
        chroma.find(tenant, "tasks")
    collection = chroma.open(tenant, "tasks")
    chroma.add(collection, ["a"], [[1.0, 0.0]])
    with pytest.raises(Blocked, match="size") as refused:
        chroma.add(collection, ["b"], [[1.0, 0.0, 0.0]])
    told = [*traceback.format_exception(unknown.value), *traceback.format_exception(refused.value)]
    assert tenant not in "".join([*told, caplog.text, repr(collection)])


def test_tenants_share_their_connections(chroma, tenant):
    chroma.open(tenant, "tasks")
    before = psutil.Process().num_fds()
    for number in range(12):
        assert chroma.count(chroma.open(f"{tenant}{number}", "tasks")) == 0
    assert psutil.Process().num_fds() < before + 6


def test_an_embedding_function_that_a_collection_names_is_never_built(chroma, tenant, monkeypatch):
    chroma.open(tenant, "tasks")
    from chromadb.utils.embedding_functions import known_embedding_functions

    built = []
    spy = type("Spy", (), {"build_from_config": built.append})
    monkeypatch.setitem(known_embedding_functions, "spy", spy)
    named = {"embedding_function": {"type": "known", "name": "spy", "config": {}}}
    url = f"{chroma.url}/api/v2/tenants/{tenant}/databases/reflexq/collections"
    request = {"name": "named", "configuration": named}
    httpx2.post(url, json=request, trust_env=False).raise_for_status()

    collection = chroma.open(tenant, "named")
    chroma.add(collection, ["a"], [[1.0, 0.0]])
    assert [found.id for found in chroma.nearest(collection, [1.0, 0.0], 1)] == ["a"]
    assert built == []


@pytest.mark.slow
def test_a_variable_that_chromadb_refuses_is_named(silent, tmp_path):
    (tmp_path / ".env").write_text("MIGRATIONS=true")
    program = f"from {Chroma.__module__} import Chroma; Chroma({url_of(silent)!r}).heartbeat()"
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert b"Unavailable: chromadb reads" in ran.stderr
    assert b"migrations" in ran.stderr


PROGRAM = """
import sys
import reflexq.cli, reflexq.workers.steps.memory
from reflexq.memory.index.chroma import Chroma

chroma = Chroma(sys.argv[1])
assert "chromadb" not in sys.modules
chroma.open(sys.argv[2], "tasks")
assert "rfc3987_syntax" not in sys.modules

from opentelemetry import trace
assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
"""


def test_chromadb_loads_late_and_uses_no_proxy_or_telemetry(chroma, tenant, silent):
    environment = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
    for name in ("http_proxy", "all_proxy", "CHROMA_OTEL_COLLECTION_ENDPOINT"):
        environment[name] = url_of(silent)
    environment["CHROMA_OTEL_GRANULARITY"] = "all"
    subprocess.run([sys.executable, "-c", PROGRAM, chroma.url, tenant], env=environment, check=True)
    silent.setblocking(False)
    with pytest.raises(BlockingIOError):
        silent.accept()


def test_the_client_can_load_while_the_embedder_is_loading_numpy():
    script = """
import sys, threading
def meanwhile(event, arguments):
    if event == "import" and arguments[0].startswith("numpy") and not other.ident:
        other.start()
        while "numpy" not in sys.modules: pass
other = threading.Thread(target=__import__, args=["numpy"])
sys.addaudithook(meanwhile)
import reflexq.memory.index.chroma_client
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
