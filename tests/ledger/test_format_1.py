"""What a release of format 1 stored, which every later release must open.

Never make these files again. If a test here fails, users' stored batches fail in the same way.
"""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest

from reflexq import Client
from reflexq.backend import Backend
from reflexq.testing import ScriptedEndpoint
from reflexq.workers.settings import load_settings
from tests.support import LESSON, cashier

STORED = Path(__file__).parent / "format_1"


@pytest.fixture
def upgraded(fresh_home):
    """A client of the stored ledger."""
    with closing(Backend(load_settings())) as backend, Client() as client:
        redis = backend.redis
        writers = {
            "string": redis.set,
            "hash": lambda key, fields: redis.hset(key, mapping=fields),
            "list": lambda key, items: redis.rpush(key, *items),
            "set": lambda key, items: redis.sadd(key, *items),
            "zset": redis.zadd,
        }
        with gzip.open(STORED / "ledger.jsonl.gz") as lines:
            for row in map(json.loads, lines):
                writers[row["type"]](row["key"], row["value"])
        yield client


def test_results_prompts_lessons_schedules_and_archives_can_be_read(upgraded):
    for batch in (upgraded.batch("finished"), upgraded.restore(STORED / "archive.jsonl.gz", "old")):
        answers = [[trial.answer for trial in result.trials] for result in batch.results()]
        assert answers == [["1", "100"], ["200"]]
        [prompt] = [event.text for event in batch.events("t2") if event.kind == "prompt"]
        assert LESSON in prompt
    assert [lesson.text for lesson in upgraded.memory().lessons()] == [LESSON]
    nightly = upgraded.schedules.get("nightly").status()
    assert (nightly.paused, nightly.definition.timing.timezone) == (True, "Europe/Paris")


def test_unfinished_batches_go_on_and_buy_no_reply_again(upgraded):
    paused, waiting = upgraded.batch("paused"), upgraded.batch("waiting")
    with ScriptedEndpoint(cashier) as endpoint:
        paused.resume(base_url=endpoint.url, max_batch_tokens=10**6)
        waiting.approve("t1")
        assert (paused.wait(90).passed, waiting.wait(90).passed) == (2, 1)
    assert (paused.status().usage.calls, len(endpoint.requests)) == (6, 5)
