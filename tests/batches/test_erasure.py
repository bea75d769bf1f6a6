"""Deleted text leaves Redis's files, whichever it keeps, and even if it is killed meanwhile."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
from redis import Redis, RedisError

from reflexq.batches.erasure import rewrite_redis_files
from reflexq.stack.child import free_port
from reflexq.workers.ledger.connection import connect
from tests.support import COMMAND, eventually, is_alive
from tests.workers.support import killed_after, redis_server


@contextmanager
def served(url):
    def answers():
        with suppress(RedisError), Redis.from_url(url) as redis:
            return redis.ping()

    with killed_after(*COMMAND, "serve", "redis") as server:
        eventually(answers)
        yield
        rewriters = psutil.Process(server.pid).children()
    for rewriter in rewriters:
        rewriter.kill()
        eventually(lambda pid=rewriter.pid: not is_alive(pid))


def test_a_rewrite_that_a_crash_cuts_short_is_made_again(fresh_home, monkeypatch):
    monkeypatch.setenv("REFLEXQ_REDIS_URL", url := f"redis://127.0.0.1:{free_port()}")
    folder = fresh_home / "redis"
    with ThreadPoolExecutor() as pool:
        with served(url):
            redis = connect(url, patience=60)
            redis.set("deleted", "a secret")
            redis.delete("deleted")
            redis.config_set("rdb-key-save-delay", 60 * 10**6)
            rewriting = pool.submit(rewrite_redis_files, redis)
            [draft] = eventually(lambda: list(folder.glob("temp-*")))
        with served(url), redis:
            rewriting.result()
    assert not draft.exists()
    assert not [log for log in folder.rglob("*.aof") if b"a secret" in log.read_bytes()]


def test_a_snapshot_is_taken_again(tmp_path):
    port = free_port()
    with redis_server(tmp_path, f"redis://127.0.0.1:{port}", port=port) as redis:
        redis.config_set("save", "3600 1")
        redis.set("deleted", "a secret")
        redis.save()
        redis.delete("deleted")
        assert b"a secret" in (tmp_path / "dump.rdb").read_bytes()
        rewrite_redis_files(redis)
        assert b"a secret" not in (tmp_path / "dump.rdb").read_bytes()


def test_a_replica_keeps_no_copy_that_a_deletion_would_miss(fresh_home, monkeypatch, tmp_path):
    monkeypatch.setenv("REFLEXQ_REDIS_URL", url := f"redis://127.0.0.1:{free_port()}")
    port = free_port()
    with (
        redis_server(tmp_path, f"redis://127.0.0.1:{port}", port=port) as primary,
        served(url),
        Redis.from_url(url) as redis,
    ):
        primary.config_set("repl-diskless-sync-delay", 0)
        primary.set("deleted", "a secret")
        redis.replicaof("127.0.0.1", port)
        eventually(lambda: redis.info("replication")["master_link_status"] == "up")
        redis.replicaof("no", "one")
        assert redis.delete("deleted")
        rewrite_redis_files(redis)
    assert not [copy for copy in fresh_home.rglob("*.rdb") if b"a secret" in copy.read_bytes()]
