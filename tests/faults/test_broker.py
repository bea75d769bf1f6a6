"""A worker goes on consuming, whatever becomes of its Redis."""

from contextlib import contextmanager

import pytest
from kombu import Connection
from kombu.exceptions import OperationalError

from reflexq import Client
from reflexq.stack.child import free_port
from reflexq.testing import ScriptedEndpoint
from reflexq.workers import kombu_fix
from reflexq.workers.connection import connect
from tests.faults.support import redis_server, worker
from tests.support import calling, cashier, charges, eventually


@pytest.fixture
def url():
    return f"redis://127.0.0.1:{free_port()}"


@pytest.fixture
def redis(url, tmp_path):
    with redis_server(tmp_path, url, port=url.rpartition(":")[2]) as redis:
        yield redis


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

        with full(redis):
            redis.client_kill_filter(_type="normal", skipme=True)
            await_heartbeats(fresh_home, process)
        assert runs_a_batch(url)
        assert process.poll() is None


def test_an_acknowledgement_that_fails_still_frees_its_slot(redis, url):
    kombu_fix.install()
    send_stale_steps(url, 2)
    with Connection(url) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=1)
        message = channel.basic_get("reflexq.actor")
        assert not channel.qos.can_consume()
        redis.set(channel.unacked_key, "not a hash, so that HDEL fails")
        message.ack()
        assert channel.qos.can_consume()


def test_however_long_redis_is_away_it_is_tried_every_two_seconds(url, monkeypatch):
    kombu_fix.install()
    monkeypatch.setattr("kombu.utils.functional.sleep", lambda seconds: None)
    waits = []
    with pytest.raises(OperationalError):
        Connection(url).ensure_connection(lambda error, wait: waits.append(wait), 30)
    assert len(waits) == 30
    assert max(waits) <= 2
