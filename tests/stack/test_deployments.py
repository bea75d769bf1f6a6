"""`reflexq up` and the Procfile are started for real. The compose file is only read."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import httpx2
import pytest
import yaml

from reflexq import Client
from reflexq.backend import Backend
from reflexq.memory.index.chroma import Chroma
from reflexq.memory.index.sync import address
from reflexq.memory.store.lessons import LessonStore
from reflexq.stack.child import free_port, is_listening
from reflexq.testing import ScriptedEndpoint
from reflexq.workers.ledger.connection import connect
from reflexq.workers.settings.environment import load_settings
from tests.support import (
    COMMAND,
    ROOT,
    calling,
    cashier,
    charges,
    eventually,
    flags,
    reflexq,
    running,
    write_rows,
)
from tests.workers.ledger.support import start

PROCFILE = dict(line.split(": ") for line in (ROOT / "Procfile").read_text().splitlines())
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


@pytest.fixture
def flower(fresh_home, monkeypatch):
    port = free_port()
    monkeypatch.setenv("REFLEXQ_FLOWER_PORT", str(port))
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http:
        yield http


def test_up_runs_what_was_left_to_it_and_flower_shows_each_role_behind_a_password(
    flower, fresh_home, tmp_path
):
    tasks = write_rows(tmp_path / "tasks.jsonl", charges(1))
    with ScriptedEndpoint(cashier) as endpoint, ExitStack() as processes:
        with closing(Backend(load_settings())) as earlier:
            for cause in ("stopped", "abandoned"):
                left = start(
                    earlier.redis, 1, cause, model="actor", base_url=endpoint.url, max_trials=1
                )
                left.pause(cause, "It was left.", cause)
        up = processes.enter_context(running(*COMMAND, "up", stdout=subprocess.PIPE))
        assert "The stack is up" in up.stdout.readline()
        assert flower.get("/").status_code == 401
        flower.auth = ("reflexq", (fresh_home / "flower-password").read_text())

        def steps_seen_after_another_batch():
            reflexq("submit", tasks, *flags(endpoint))
            seen = flower.get("/api/tasks").json().values()
            steps = {(step["name"], step["worker"].partition("-")[0]) for step in seen}
            roles = ("actor", "evaluator", "reflector")
            return seen if {(f"reflexq.{role}", role) for role in roles} <= steps else None

        assert "dollars" not in json.dumps(list(eventually(steps_seen_after_another_batch)))
        with Client() as client:
            eventually(lambda: client.batch("stopped").status().state == "finished")
            assert client.batch("abandoned").status().usage.calls == 0
        up.terminate()
        assert up.wait() == 0
    assert not is_listening("127.0.0.1", flower.base_url.port)


def test_the_procfile_runs_a_batch_that_learns(flower, fresh_home, monkeypatch):
    chroma_url = f"http://127.0.0.1:{free_port()}"
    redis_url = f"redis://:pass%20word@127.0.0.1:{free_port()}"
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("REFLEXQ_REDIS_URL", redis_url)
    monkeypatch.setenv("REFLEXQ_CHROMA_URL", chroma_url)
    monkeypatch.setenv("REFLEXQ_LEASE_SECONDS", "15")
    monkeypatch.setenv("PORT", str(web_port := free_port()))
    with ScriptedEndpoint(cashier, api_key="sk-own") as own, ScriptedEndpoint("100") as other:
        theirs = {"OPENAI_BASE_URL": own.url, "OPENAI_API_KEY": "sk-own"}
        environment = os.environ | theirs | {"REFLEXQ_FLOWER_PASSWORD": "secret"}
        with running("honcho", "--env", os.devnull, "start", cwd=ROOT, env=environment):
            eventually(lambda: len(list(fresh_home.glob("run/*.alive"))) == 4)
            eventually(lambda: is_listening("127.0.0.1", httpx2.URL(chroma_url).port))
            with Client() as client:
                learning = {"memory": "retrieved", "concurrency": 1, "withhold": False}
                options = calling(own, base_url=None, **learning)
                assert client.submit(charges(3), **options).wait().passed_by_trial == [2, 1, 0]
                assert client.submit(charges(1), **calling(other)).wait().passed == 1
                client.submit(charges(1), **options, namespace="unasked", max_trials=1).wait()
            assert other.requests[0].api_key == "none"

            # Nothing recalls in that namespace, so it is beat that gets its lesson indexed.
            with connect(redis_url, patience=0) as redis:
                store, chroma = LessonStore(redis, "unasked"), Chroma(chroma_url)
                where = address(store, "tasks", eventually(store.index_log.embedder))
                indexed = chroma.open(*where)
                eventually(lambda: store.index_log.state("tasks", indexed.id).given)
            assert chroma.count(indexed) == 1
            reflexq("doctor")
            assert flower.get("/", auth=("reflexq", "secret")).status_code == 200
            assert flower.get("/healthcheck").status_code == 200

            web = f"http://127.0.0.1:{web_port}/"
            assert flower.get(web).status_code == 401
            token = {"token": (fresh_home / "dashboard-token").read_text()}
            signed_in = flower.get(web, params=token, headers={"X-Forwarded-Proto": "https"})
            assert "Secure" in signed_in.headers["set-cookie"]


def test_compose_runs_the_procfiles_commands_with_health_checks():
    commands = {name: service["command"] for name, service in COMPOSE.items()}
    commands["web"] = commands.pop("dashboard") + " --port ${PORT:-5556}"
    assert commands == PROCFILE
    assert all(service["healthcheck"]["test"] for service in COMPOSE.values())


def test_compose_gives_dotenv_to_what_calls_models_except_for_the_pages_passwords():
    given = {name: service for name, service in COMPOSE.items() if "env_file" in service}
    assert set(given) == {"actor", "evaluator", "reflector", "beat"}
    for service in given.values():
        overrides = service["environment"]
        assert service["env_file"][0]["path"] == ".env"
        assert overrides["REFLEXQ_DASHBOARD_TOKEN"] == overrides["REFLEXQ_FLOWER_PASSWORD"] == ""
        assert overrides["REFLEXQ_REDIS_URL"].endswith("@redis:6379")


def test_compose_keeps_the_stores_on_volumes_and_publishes_only_pages_on_loopback():
    assert [COMPOSE[name]["volumes"] for name in ("redis", "chroma")] == [
        ["redis:/data"],
        ["chroma:/data"],
    ]
    ports = [(name, p.partition(":")[0]) for name, s in COMPOSE.items() for p in s.get("ports", ())]
    assert ports == [("flower", "127.0.0.1"), ("dashboard", "127.0.0.1")]


def test_the_one_image_is_pinned():
    assert {service["build"] for service in COMPOSE.values()} == {"."}
    assert re.match(r"FROM python:\d+\.\d+\.\d+-", (ROOT / "Dockerfile").read_text())
