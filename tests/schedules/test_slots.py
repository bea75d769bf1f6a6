"""Slot arithmetic and the policies, with no Redis."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexq.schedules import slots
from reflexq.schedules.definition import Definition
from reflexq.schedules.state import Retry, Snapshot, State
from reflexq.schedules.timing import Timing

CRONS = ["*/20 * * * *", "0 * * * *", "30 2 * * *", "0,30 0-3 * * *", "*/30 2 * * *", "0 0 * * 0"]
# Days on which clocks change: by an hour, at midnight, and by half an hour.
CHANGES = [
    *(("America/New_York", day) for day in ("2026-03-08", "2026-11-01")),
    *(("America/Santiago", day) for day in ("2026-04-05", "2026-09-06")),
    *(("Australia/Lord_Howe", day) for day in ("2026-04-05", "2026-10-04")),
]


def midnight(zone, day):
    return int(datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp())


def slots_between(timing, start, end):
    while (start := timing.after(start)) <= end:
        yield start


@cache
def slots_around(cron, change):
    timing, start = Timing(cron=cron, timezone=change[0]), midnight(*change)
    return list(slots_between(timing, start - 8 * 86_400, start + 8 * 86_400))


class Walk:
    """A schedule with a slot every minute from time 0."""

    def __init__(self, **policies):
        timing = Timing(every=60)
        self.definition = Definition(name="s", mark="m", timing=timing, job="tasks", **policies)
        self.state, self.ended = State(next=60, since=0), []

    def do(self, decide, now):
        if change := decide(Snapshot(self.definition, self.state, now)):
            self.state = change.state
            self.ended += change.ended

    def claim(self, *times, busy=False):
        for now in times:
            self.do(lambda seen: slots.claim(seen, lambda _: busy), now)

    @property
    def fired(self):
        return [int(firing.slot.timestamp()) for firing in self.state.open]


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        ("30 2 * * *", "2026-03-08", ["03:00 EDT"]),
        ("0,30 2,3 * * *", "2026-03-08", ["03:00 EDT", "03:30 EDT"]),
        ("30 * * * *", "2026-03-08", ["00:30 EST", "01:30 EST", "03:30 EDT", "04:30 EDT"]),
        ("30 1 * * *", "2026-11-01", ["01:30 EDT"]),
        ("30 * * * *", "2026-11-01", ["00:30 EDT", "01:30 EDT", "01:30 EST", "02:30 EST"]),
    ],
)
def test_when_clocks_change_a_time_of_day_fires_once_and_a_wildcard_keeps_pace(cron, day, expected):
    zone = "America/New_York"
    start = midnight(zone, day)
    found = slots_between(Timing(cron=cron, timezone=zone), start, start + 4 * 3600)
    assert [f"{datetime.fromtimestamp(one, ZoneInfo(zone)):%H:%M %Z}" for one in found] == expected


@given(st.sampled_from(CRONS), st.sampled_from(CHANGES), st.integers(-7200, 18_000))
def test_the_slots_are_the_same_from_wherever_they_are_sought(cron, change, offset):
    timing, start = Timing(cron=cron, timezone=change[0]), midnight(*change)
    every = slots_around(cron, change)
    moment = start + offset
    assert timing.after(moment) == min(slot for slot in every if slot > moment)
    assert timing.latest(every[0], moment) == max(slot for slot in every if slot <= moment)


@given(st.lists(st.tuples(st.integers(-2000, 2000), st.sampled_from("ccccpr")), max_size=120))
def test_no_slot_fires_twice_or_early_whatever_the_clock_does(steps):
    walk, now = Walk(), 0
    for jump, action in steps:
        now, before = now + jump, len(walk.fired)
        if action == "c":
            walk.claim(now, now)
        else:
            walk.do(slots.pause if action == "p" else slots.resume, now)
        assert all(now - 60 < slot <= now for slot in walk.fired[before:])
    assert len(set(walk.fired)) == len(walk.fired)
    assert len(walk.state.spent) <= 32


@given(
    st.lists(st.integers(0, 500), min_size=1), st.sampled_from(["latest", "skip"]), st.booleans()
)
def test_every_slot_is_fired_or_is_in_the_history(gaps, missed, busy):
    walk, now = Walk(missed=missed, grace=10), 0
    for gap in gaps:
        walk.claim(now := now + gap, busy=busy)
    accounted = walk.fired
    for entry in walk.ended:
        first, count = int(entry.slot.timestamp()), entry.detail.split()[0]
        accounted += range(first, first + 60 * (int(count) if count.isdigit() else 1), 60)
    assert sorted(accounted) == list(range(60, now + 1, 60))


@pytest.mark.parametrize(
    ("missed", "now", "fired"), [("latest", 630, [600]), ("skip", 630, []), ("skip", 605, [600])]
)
def test_after_a_stop_only_the_latest_slot_can_fire(missed, now, fired):
    walk = Walk(missed=missed, grace=10)
    walk.claim(now)
    assert (walk.fired, [entry.state for entry in walk.ended]) == (fired, ["missed"])


@pytest.mark.parametrize(("overlap", "fired"), [("skip", 1), ("queue", 2), ("allow", 10)])
def test_firings_cannot_pile_up(overlap, fired):
    walk = Walk(overlap=overlap)
    walk.claim(*range(60, 721, 60), busy=True)
    assert len(walk.fired) == fired
    assert [entry.state for entry in walk.ended] == ["skipped"] * (12 - fired)


def test_a_clock_that_was_years_ahead_does_not_silence_the_schedule_once_it_is_put_right():
    walk, ahead = Walk(), 60 * 10**6
    walk.claim(60, ahead, 30, 60, 120, ahead, ahead + 60)
    assert walk.fired == [60, ahead, 120, ahead + 60]
    assert Retry().begun().failed("It is down.", ahead).is_due(120)


def test_a_pause_reports_slots_that_were_due_and_makes_up_for_none_of_its_own():
    walk = Walk()
    walk.do(slots.pause, 70)
    walk.claim(200)
    walk.do(slots.resume, 310)
    walk.claim(320, 360)
    assert (walk.fired, [entry.state for entry in walk.ended]) == ([360], ["missed"])
