"""Scouts first: the order in which tasks start, with the test playing the workers."""

from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexq.batches.spool import Spool
from reflexq.pipelines.errors import Unavailable
from reflexq.pipelines.options import Options
from reflexq.workers.ledger.admission.order import stride
from reflexq.workers.ledger.admission.scouts import scout_or_wait
from reflexq.workers.ledger.batches.ledger import Ledger
from reflexq.workers.ledger.leases.lease import Leases
from reflexq.workers.ledger.repair.due import due_steps
from reflexq.workers.ledger.runs.claim import claiming
from tests.support import charges
from tests.workers.ledger.support import work


class Play:
    """A batch whose rows are of these kinds. A kind is unfamiliar until one of its tasks ends."""

    def __init__(self, redis, kinds, **options):
        redis.flushall()
        self.kinds, self.options = kinds, Options(**options)
        self.ledger, self.leases = Ledger(redis), Leases(redis, 60)
        self.started, self.stepped_aside = [], []
        with closing(Spool(charges(len(kinds)), self.options)) as spool:
            self.ledger.submit("b", spool, spool.manifest, self.options)
        self.ledger.resume("b", self.options)
        self.messages = due_steps(self.leases.redis)

    @property
    def finished(self):
        return self.ledger.finished_rows("b", 0, len(self.kinds) + 1)

    def deliver(self, address):
        with claiming(self.leases, address) as claim:
            self.messages += self._step(claim, address.row) if claim else []

    def finish(self):
        while self.messages:
            self.deliver(self.messages.pop(0))
        return self

    def _step(self, claim, row):
        if claim.address.step.name == "actor":
            if self.kinds[row] not in {self.kinds[done] for done in self.finished}:
                vector = [1 if place % 4 == self.kinds[row] else -1 for place in range(32)]
                if (instead := scout_or_wait(claim.lease, vector)) is not None:
                    self.stepped_aside.append(row)
                    return instead
            self.started.append(row)
        return work(claim)


@given(st.integers(1, 3000))
def test_the_stride_visits_every_row_once(total):
    step = stride(total)
    assert sorted(n * step % total for n in range(total)) == list(range(total))


@pytest.mark.parametrize("total", [200, 2000, 99_991, 1_000_000])
def test_the_first_window_of_a_sorted_file_holds_every_kind(total):
    assert len({n * stride(total) % total * 20 // total for n in range(64)}) == 20


def test_look_alikes_wait_for_their_scout(redis):
    play = Play(redis, [0] * 20 + [1] * 20, concurrency=6)
    for _ in range(6):
        play.deliver(play.messages.pop(0))
    assert sorted(play.kinds[row] for row in play.started) == [0, 1]
    assert len(play.stepped_aside) == 4
    assert sorted(play.finish().finished) == list(range(40))


def test_a_task_that_stepped_aside_is_the_first_to_start_once_its_scout_has_ended(redis):
    play = Play(redis, [0] * 20, concurrency=2)
    for _ in range(2):
        play.deliver(play.messages.pop(0))
    scouts_check, _ = play.messages
    play.deliver(scouts_check)
    assert [play.messages[-1].row] == play.stepped_aside


def test_a_wait_for_a_scout_is_no_part_of_an_outage(redis):
    play = Play(redis, [0] * 20, concurrency=2)
    scout, follower = play.messages
    with claiming(play.leases, follower) as claim:
        claim.failures.count(Unavailable("Chroma is down."))
        claim.lease.defer(0)
    play.deliver(scout)
    play.deliver(follower)
    assert play.stepped_aside == [follower.row]
    assert not redis.hexists(f"reflexq:batch:b:run:{follower.row}", "failing_since")


def test_without_scouts_tasks_start_in_file_order(redis):
    play = Play(redis, [0] * 9, concurrency=3, scouts=False)
    assert sorted(address.row for address in play.messages) == [0, 1, 2]


@settings(max_examples=60)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=25), st.integers(2, 6), st.randoms())
def test_in_any_order_each_task_runs_once_and_no_place_is_left_empty(redis, kinds, window, random):
    play = Play(redis, kinds, concurrency=window)
    while play.messages:
        address = play.messages.pop(random.randrange(len(play.messages)))
        if random.random() < 0.1:
            play.ledger.pause("b", "For a moment.", "request")
            play.deliver(address)
            play.ledger.resume("b", play.options)
            play.messages += due_steps(play.leases.redis)
        elif random.random() < 0.2:
            play.messages.append(address)  # Celery repeats messages.
        play.deliver(address)
        assert redis.scard("reflexq:batch:b:active") == min(window, len(kinds) - len(play.finished))
    assert sorted(play.started) == sorted(play.finished) == list(range(len(kinds)))
    assert len(set(play.stepped_aside)) == len(play.stepped_aside)
    assert not redis.exists("reflexq:batch:b:aside", "reflexq:batch:b:scouts")
