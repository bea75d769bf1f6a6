from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from reflexq import ReflexqError, Usage
from reflexq.memory.index.chroma import Chroma
from reflexq.memory.index.embedder import Embedder
from reflexq.pipelines.context import Context, Host
from reflexq.pipelines.options import Options
from reflexq.pipelines.replies import Reply
from reflexq.workers.calls.accounts import StepAccount
from reflexq.workers.calls.step_calls import StepCalls
from reflexq.workers.ledger.connection import connect
from reflexq.workers.ledger.leases.lease import LeaseLost, Leases
from reflexq.workers.ledger.repair.due import due_steps
from reflexq.workers.ledger.runs.claim import claiming
from reflexq.workers.steps.memory import StepMemory
from tests.workers.ledger.support import REPLY, commit, let_time_pass, record, start, work


@pytest.fixture
def leases(redis):
    return Leases(redis, seconds=60)


def test_only_a_window_of_tasks_is_admitted_and_each_ending_admits_one_more(redis, leases):
    start(redis, 1500, concurrency=2)
    first, second = due_steps(redis)
    assert (first.row, second.row, due_steps(redis)) == (0, 1, [])
    with claiming(leases, first) as actor:
        [evaluate] = work(actor)
    with claiming(leases, evaluate) as evaluator:
        assert work(evaluator) == [("b", 2, ("actor", 1))]


def test_lowering_concurrency_on_resume_limits_the_calls_at_once_and_loses_no_work(redis, leases):
    ledger = start(redis, 6, concurrency=5)
    addresses = due_steps(redis)
    with claiming(leases, addresses[0]) as first:
        addresses[:1] = work(first)
    ledger.resume("b", ledger.options("b").model_copy(update={"concurrency": 2}))
    steps = []
    while addresses:
        with ExitStack() as held:
            claims = [held.enter_context(claiming(leases, address)) for address in addresses * 2]
            claimed = [claim for claim in claims if claim]
            assert ledger.status("b").in_flight == len(claimed) <= 2
            steps += [claim.address for claim in claimed]
            addresses = [address for claim in claimed for address in work(claim)]
    assert (ledger.status("b").passed, len(steps)) == (6, 11)


def test_a_doubled_message_does_nothing_during_or_after_its_step(redis, leases):
    start(redis, 1)
    [address] = due_steps(redis)
    with claiming(leases, address) as claim:
        with claiming(leases, address) as during:
            assert during is None
        work(claim)
    with claiming(leases, address) as after:
        assert after is None


def test_a_worker_that_lost_its_lease_changes_nothing_but_the_bill(redis, leases):
    ledger = start(redis, 1)
    with claiming(leases, *due_steps(redis)) as frozen:
        let_time_pass(redis)
        with claiming(leases, *due_steps(redis)) as successor:
            for _ in range(2):
                with pytest.raises(LeaseLost):
                    record(frozen, "1.0", REPLY)
            assert work(frozen) == []
            assert work(successor) == [("b", 0, ("evaluator", 1))]
    [result] = ledger.results("b", [0])
    assert (len(result.trials), result.usage.calls) == (1, 1)


def test_a_renewed_lease_is_not_repaired(redis, leases):
    start(redis, 1)
    with claiming(leases, *due_steps(redis)):
        let_time_pass(redis)
        leases.renew()
        assert due_steps(redis) == []


def repaired_after_looks(redis, looks):
    """Repair looks so many times, while the lease has most of a minute to run."""
    found = []
    for _ in range(looks):
        redis.zadd("reflexq:due", {"b:0": 1})
        found += due_steps(redis)
    return found


def test_a_step_is_taken_from_a_dead_worker_long_before_its_lease_ends(redis, leases):
    start(redis, 1)
    leases.renew()
    with claiming(leases, *due_steps(redis)) as dead:
        assert redis.zscore("reflexq:due", "b:0") <= (redis.time()[0] + 3) * 1000
        redis.client_kill_filter(_type="pubsub")
        assert repaired_after_looks(redis, 4) == [dead.address]
        with claiming(leases, dead.address) as successor:
            assert (successor.crashes, work(dead)) == (1, [])


def test_a_worker_that_is_only_silent_keeps_its_step(redis, leases):
    start(redis, 1)
    leases.renew()
    with claiming(leases, *due_steps(redis)):
        assert repaired_after_looks(redis, 20) == []


def test_a_worker_that_only_loses_its_connections_keeps_its_step(redis, leases):
    start(redis, 1)
    leases.renew()
    with claiming(leases, *due_steps(redis)):
        for _ in range(2):
            redis.client_kill_filter(_type="pubsub")
            assert repaired_after_looks(redis, 3) == []
            leases.renew()
        assert repaired_after_looks(redis, 20) == []


@pytest.mark.parametrize("denied", ["resetchannels", "-pubsub"])
def test_where_redis_allows_no_subscription_a_lease_lasts_to_its_end(redis, leases, denied):
    start(redis, 1)
    redis.execute_command("ACL SETUSER default", denied)
    try:
        leases.renew()
        with claiming(leases, *due_steps(redis)):
            assert repaired_after_looks(redis, 20) == []
    finally:
        redis.execute_command("ACL SETUSER default", "allchannels", "+@all")


@pytest.mark.parametrize("memory", ["retrieved", "own"])
def test_a_worker_gets_ready_to_recall_only_if_a_running_batch_will(
    backend, redis, monkeypatch, memory
):
    loaded, ledger = [], start(redis, 1)
    ledger.resume("b", Options(memory=memory))
    monkeypatch.setattr(Embedder, "embed", lambda *_: loaded.append("embedder"))
    monkeypatch.setattr(Chroma, "heartbeat", lambda _: loaded.append("Chroma"))
    settings = backend.settings.model_copy(update={"chroma_url": "http://127.0.0.1"})
    StepMemory(redis, settings).load_if_needed()
    assert loaded == ["embedder", "Chroma"] * (memory == "retrieved")


def test_recorded_replies_are_replayed_and_a_rejected_one_is_not_taken(
    backend, redis, leases, monkeypatch
):
    ledger, model = start(redis, 1), Options().model
    replies = iter([Reply(text="<think>nothing</think>"), REPLY])
    endpoint = SimpleNamespace(url="http://127.0.0.1", complete=lambda *_: next(replies))
    monkeypatch.setattr(StepAccount, "endpoint", lambda *_: endpoint)
    for _ in range(2):  # Each worker dies before it commits.
        with claiming(leases, *due_steps(redis)) as claim:
            host = Host(call_model=StepCalls(claim, backend.settings).replay_or_call)
            assert Context(claim.task, host=host).ask("Go.") == REPLY.replacing(model=model)
        let_time_pass(redis)
    used = {"calls": 2, "input_tokens": 7, "output_tokens": 3}
    assert ledger.status("b").usage == Usage(**used, by_model={model: used})


def test_a_write_that_redis_receives_twice_counts_once(redis, leases):
    ledger = start(redis, 1)
    with claiming(leases, *due_steps(redis)) as claim:
        record(claim, "1.0", REPLY)
        record(claim, "1.0", REPLY)
    assert ledger.status("b").usage.calls == 1


def test_repair_republishes_a_lost_message_but_not_one_that_waits_its_turn(redis, leases):
    start(redis, 2)
    first, second = due_steps(redis)
    redis.lpush("reflexq.actor", "a message")
    let_time_pass(redis)
    assert due_steps(redis) == []

    redis.hincrby("reflexq:batch:b:run:0", "queued", -1000)
    with claiming(leases, second) as overtaking:
        commit(overtaking, overtaking.run.replacing(error="done"))
    let_time_pass(redis)
    assert due_steps(redis) == [first]


def test_a_deferred_step_cannot_be_hurried_by_a_doubled_message(redis, leases):
    start(redis, 1)
    [address] = due_steps(redis)
    with claiming(leases, address) as claim:
        claim.lease.defer(60)
    with claiming(leases, address) as early:
        assert (early, due_steps(redis)) == (None, [])


def test_a_ledger_from_a_later_version_is_left_alone(redis, backend):
    redis.set("reflexq:format", 2)
    with pytest.raises(ReflexqError, match="has format 2"):
        connect(backend.settings.ledger_url, patience=0)
