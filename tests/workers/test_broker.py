"""A worker goes on consuming, whatever becomes of its Redis."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from celery import Celery
from kombu import Connection
from kombu.exceptions import OperationalError
from redis import Redis

from reflexq import Client
from reflexq.pipelines.loop import Step
from reflexq.stack.child import free_port
from reflexq.testing import ScriptedEndpoint
from reflexq.workers.broker import broker_settings
from reflexq.workers.chain import TRIAL, publish
from reflexq.workers.ledger.connection import connect
from reflexq.workers.ledger.keys import Address
from reflexq.workers.queues import queue_of
from reflexq.workers.transport import Messaging
from tests.support import calling, cashier, charges, eventually
from tests.workers.support import redis_server, worker


@pytest.fixture
def url():
    return f"redis://127.0.0.1:{free_port()}"


@pytest.fixture
def redis(url, tmp_path):
    with redis_server(tmp_path, url, port=url.rpartition(":")[2]) as redis:
        yield redis


@pytest.fixture
def failover(tmp_path):
    """A primary and its replica. The URL names a link, which a test moves as DNS would be."""
    ports, link = {"old": free_port(), "new": free_port()}, tmp_path / "redis.sock"

    def server(name):
        (folder := tmp_path / name).mkdir()
        config = {"port": ports[name], "unixsocket": "r.sock", "repl-diskless-sync-delay": 0}
        return redis_server(folder, f"redis://127.0.0.1:{ports[name]}", **config)

    def demote():
        assert old.wait(1, 4000) == 1
        new.replicaof("NO", "ONE")
        old.replicaof("127.0.0.1", ports["new"])

    def move_address():
        (moved := tmp_path / "moved").symlink_to("new/r.sock")
        moved.replace(link)

    with server("old") as old, server("new") as new:
        new.replicaof("127.0.0.1", ports["old"])
        eventually(lambda: new.info("replication")["master_link_status"] == "up")
        link.symlink_to("old/r.sock")
        yield SimpleNamespace(
            url=f"unix://{link}", old=old, new=new, demote=demote, move_address=move_address
        )


def celery_at(url):
    """An app that sends steps as a worker's does, and runs none."""
    app = Celery(amqp=Messaging, set_as_current=False)
    routes = {name: {"queue": name} for name in map(queue_of, TRIAL)}
    app.conf.update(broker_settings(url), task_ignore_result=True, task_routes=routes)

    def step(*address): ...

    for name in routes:
        app.task(step, name=name, shared=False, lazy=False)
    return app


@contextmanager
def full(redis):
    redis.config_set("maxmemory", 1)
    yield
    redis.config_set("maxmemory", 0)


def await_heartbeats(home, process, count=3):
    for _ in range(count):
        (pulse := home / "run" / "actor.alive").unlink(missing_ok=True)
        eventually(lambda pulse=pulse: pulse.exists() or process.poll() is not None, 60)
        assert process.poll() is None


def send_stale_steps(url, count):
    with Connection(url) as connection:
        for number in range(count):
            headers = {"task": "reflexq.actor", "id": str(number)}
            body = [["no-such-batch", number, 1], {}, {}]
            connection.Producer().publish(body, routing_key="reflexq.actor", headers=headers)


def runs_a_batch(url):
    with Redis.from_url(url) as redis:
        eventually(lambda: not redis.exists("reflexq:full"))
    with ScriptedEndpoint(cashier) as endpoint, Client(redis_url=url) as client:
        return client.submit(charges(2), **calling(endpoint)).wait(timeout=90).passed == 2


def test_a_worker_starts_on_a_full_redis_stays_alive_and_works_once_there_is_room(
    redis, url, fresh_home
):
    connect(url, patience=0).close()
    send_stale_steps(url, 5)
    redis.config_set("maxmemory", 1)
    with worker(url, "--concurrency", 2) as process:
        await_heartbeats(fresh_home, process)
        eventually(lambda: not redis.llen("reflexq.actor"))
        redis.config_set("maxmemory", 0)
        assert runs_a_batch(url)
        with celery_at(url) as app:
            eventually(lambda: app.control.ping(limit=1))

        with full(redis):
            redis.client_kill_filter(_type="normal", skipme=True)
            await_heartbeats(fresh_home, process)
        assert runs_a_batch(url)
        assert process.poll() is None


def test_a_worker_follows_a_failover_and_keeps_the_replies_that_it_has_paid_for(
    failover, fresh_home
):
    asked, demoted = threading.Semaphore(0), threading.Event()

    def script(request):
        asked.release()
        demoted.wait(60)
        return "1"

    def leases_have_run_out():
        ends = failover.new.zrange(f"reflexq:batch:{batch.id}:leases", 0, -1, withscores=True)
        return max(end for _, end in ends) < failover.new.time()[0] * 1000

    with (
        ScriptedEndpoint(script) as endpoint,
        worker(failover.url) as process,
        Client(redis_url=failover.url) as client,
    ):
        tasks = [{"prompt": f"Say 1. ({number})", "expected": 1} for number in range(8)]
        batch = client.submit(tasks, **calling(endpoint, concurrency=4))
        assert all(asked.acquire(timeout=60) for _ in range(4))
        failover.demote()
        demoted.set()
        eventually(leases_have_run_out)
        failover.move_address()
        assert batch.wait(timeout=60).passed == len(endpoint.requests) == 8
        assert failover.new.hget("reflexq:metrics", "repairs|lease_expired") is None
        assert process.poll() is None


def test_the_first_message_after_a_failover_reaches_the_new_primary(failover):
    with celery_at(failover.url) as app:
        step = app.tasks["reflexq.actor"].si()
        step.apply_async()
        failover.demote()
        failover.move_address()
        step.apply_async(retry=False)
    assert failover.new.llen("reflexq.actor") == 2


def test_a_step_is_sent_in_a_chain_with_the_rest_of_its_trial(redis, url):
    with celery_at(url) as app, Connection(url) as connection:
        publish(app, [Address("batch", 7, Step("actor", 2))])
        given, _, embedded = connection.default_channel.basic_get("reflexq.actor").decode()
    later = [(one["task"], one["args"], one["immutable"]) for one in embedded["chain"]]
    assert given == ["batch", 7, 2]
    assert later == [("reflexq.reflector", given, True), ("reflexq.evaluator", given, True)]


def test_a_message_that_a_full_redis_refuses_is_left_to_repair(redis, url, caplog):
    with celery_at(url) as app, full(redis):
        publish(app, [Address("batch", 7, Step("actor", 2))])
    assert "repair will send it again" in caplog.text


def test_the_messages_in_hand_are_left_to_repair_when_a_connection_closes(redis, url):
    with celery_at(url) as app:
        publish(app, [Address("batch", 7, Step("actor", 2))])
        with app.connection_for_read() as connection:
            assert connection.default_channel.basic_get("reflexq.actor")
    assert not redis.exists("reflexq.actor")


def test_however_long_redis_is_away_it_is_tried_every_two_seconds(url, monkeypatch):
    monkeypatch.setattr("kombu.utils.functional.sleep", lambda seconds: None)
    waits, connection = [], celery_at(url).connection_for_read()
    with pytest.raises(OperationalError):
        connection.ensure_connection(lambda error, wait: waits.append(wait), 30)
    assert len(waits) == 30
    assert max(waits) <= 2
