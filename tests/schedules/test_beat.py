"""Real beats, real workers and the command line."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from reflexq import Client
from reflexq.backend import Backend
from reflexq.testing import ScriptedEndpoint
from reflexq.workers.settings.environment import load_settings
from tests.schedules.support import states, webhook
from tests.support import (
    COMMAND,
    calling,
    charges,
    eventually,
    flags,
    is_alive,
    read_rows,
    reflexq,
    running,
    write_rows,
)


def test_each_row_is_answered_once_through_two_beats_a_kill_and_a_redis_restart(
    fresh_home, tmp_path, monkeypatch, name
):
    (out := tmp_path / "out").mkdir()
    rows = write_rows(tmp_path / "rows.jsonl", charges(1))

    def written():
        return sorted(row["id"] for file in out.glob("*.jsonl") for row in read_rows(file))

    with ExitStack() as held:
        endpoint = held.enter_context(ScriptedEndpoint("100", api_key="sk-up"))
        services, heard = held.enter_context(webhook(tmp_path, name))
        monkeypatch.setenv("REFLEXQ_PLUGINS", str(services))
        with monkeypatch.context() as only_up:
            only_up.setenv("OPENAI_API_KEY", "sk-up")
            only_up.setenv("OPENAI_BASE_URL", endpoint.url)
            up = held.enter_context(closing(Backend(load_settings(), lasting=True)))
        up.hold.start("redis")
        up.pair(None)
        up.hold.start("beat")
        second = held.enter_context(running(*COMMAND, "serve", "beat"))
        places = ("--watch", rows, "--out", out, "--webhook", name)
        reflexq("schedule", "create", "s", "--every=1s", *places, *flags(endpoint, max_trials=1))
        eventually(lambda: written() == ["t1"])

        for count, victim in ((2, second.pid), (3, up.hold.describe()["pids"]["redis"])):
            beat = up.hold.describe()["pids"]["beat"]
            write_rows(rows, charges(count))
            os.kill(victim, signal.SIGKILL)
            eventually(lambda count=count: len(written()) >= count)
            assert is_alive(beat)
        eventually(lambda: len({n["id"] for n in heard if n["event"] == "batch.finished"}) == 3)
        shown = json.loads(reflexq("schedule", "show", "s", "--json", "--last=200").stdout)

        assert written() == ["t1", "t2", "t3"]
        assert [request.api_key for request in endpoint.requests] == ["sk-up"] * 3
        slots = [firing["slot"] for firing in shown["history"]]
        assert len(set(slots)) == len(slots)
        logged = (fresh_home / "logs" / "beat.log").read_text().splitlines()
        assert "beat: Starting..." in {json.loads(line)["message"] for line in logged}
        pids = up.hold.describe()["pids"].values()
    # Beat has not held the stack from within.
    eventually(lambda: not any(map(is_alive, pids)))


@pytest.mark.slow
def test_beat_keeps_sending_when_its_clock_is_set_back():
    script = """
import datetime, time
from reflexq.schedules.beat import SteadyScheduler, app

app.conf.beat_schedule = {"tick": {"task": "tick", "schedule": 0.01}}
beat, sent = SteadyScheduler(app), []
beat.apply_async = lambda entry, **_: sent.append(entry)
beat.schedule["tick"].last_run_at += datetime.timedelta(hours=1)
for _ in range(3):
    time.sleep(beat.tick() + 0.01)
assert [entry.name for entry in sent].count("tick") == 3
"""
    # In a process of its own, since the app reads its settings as it is imported.
    subprocess.run([sys.executable, "-c", script], check=True)


def test_beat_consolidates_a_namespace_on_request(stack, name):
    principle = "Send the payment API every amount in cents, never in dollars."
    with ScriptedEndpoint(principle) as endpoint, Client() as client:
        memory = client.memory(name)
        for what in ("Charges", "Refunds", "Tips"):
            memory.add(f"{what} in the payment API take amounts in cents.", "Pay 5 dollars.")
        schedule = client.schedules.create(name, every="1d", consolidate=name, **calling(endpoint))
        with running(*COMMAND, "serve", "beat"):
            schedule.run_now()
            eventually(lambda: states(schedule) != ["due"], seconds=170)
        assert schedule.history()[0].detail == "New principles: 1."
        schedule.delete()


def test_the_commands_steer_a_schedule_and_show_bad_rows_as_text(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("REFLEXQ_REDIS_URL", rig.backend.settings.redis_url)
    rows = write_rows(
        tmp_path / "rows.jsonl", [{"prompt": "Hi.", "check": {"type": "\x1b[2J[red]"}}]
    )
    rig.create(watch=rows, every=None, cron="0 2 * * *", timezone="Asia/Tokyo")
    assert json.loads(reflexq("schedule", "pause", "s", "--json").stdout)["next"] is None
    assert "No beat is running" in reflexq("schedule", "run", "s").stderr
    rig.tick()
    assert 'unknown check type "\\x1b[2J[red]"' in reflexq("schedule", "show", "s").stdout
    reflexq("schedule", "resume", "s")
    assert "02:00:00 JST" in reflexq("schedule", "list").stdout
    reflexq("schedule", "delete", "s")
    assert rig.client.schedules.list() == []
