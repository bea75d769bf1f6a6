"""The fault campaign in a short, seeded form, and proof that each part of its audit can fail."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace
from importlib import import_module
from random import Random
from types import SimpleNamespace

import pytest

from reflexq import Result, Trial
from tests.support import ROOT, running

SHORT = "--tasks 300 --faults 14 --rounds 1 --workers 2 --slots 4 --lease 8 --outage 9"


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("redis_on_path")
def test_batches_keep_every_promise_through_every_kind_of_fault():
    command = [sys.executable, ROOT / "benchmarks" / "faults.py", *SHORT.split()]
    command += ["--kill-deadline", 120, "--plugin", ROOT / "tests/workers/quick_embedder.py"]
    with running(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as benchmark:
        said, _ = benchmark.communicate()
    assert benchmark.returncode == 0, said
    assert "Faults: 14," in said
    assert "2 batches deleted" in said


@pytest.fixture
def chaos(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    modules = ("audit", "campaign", "facts", "rounds", "workload")
    names = {name: one for m in modules for name, one in vars(import_module(f"chaos.{m}")).items()}
    return SimpleNamespace(**names)


def result(job, answer, reviewed, *trials):
    fields = {"answer": answer, "reviewed": reviewed, "trials": list(trials)}
    return Result.model_construct(id=str(job), status="passed", **fields)


@pytest.fixture
def facts(chaos):
    """Job 100 was reflected on, after a kill had wasted its first call. Job 101 was corrected."""
    wrong = Trial(answer="serial1x", examples=["e"], reflection="serial2x")
    right, other = (Trial(answer=f"serial{serial}x", withheld=["e"]) for serial in (3, 4))
    calls = [(100, "a", 11), (100, "b", 20), (100, "b", 21), (100, "b", 22), (101, "b", 31)]
    return chaos.Facts(
        jobs={job: chaos.Job(job, "", "match", "nothing", "") for job in (100, 101)},
        results=[result(100, "ok", None, wrong, right), result(101, "mended", "corrected", other)],
        endings=Counter([100, 101]),
        edits=Counter([101]),
        purchases=[
            chaos.Purchase(serial, job, worker, 1, frozenset(["s"] * (job == 100)), answered)
            for serial, (job, worker, answered) in enumerate(calls)
        ],
        recorded={1, 2, 3, 4},
        begun={100: 9, 101: 30},
        faults=[chaos.Fault("kill-worker", True, 10, 10, ("a",), 6, 8)],
        crashes=[],
        corrections={101: chaos.Correction("mended", is_undone=False)},
        deletions={"s": 25},
        files_with_secrets=set(),
        memory=list(map(chaos.Kept, ["old", "ticket100", chaos.lesson_in(2), "mended"])),
        earlier_memory={"old"},
    )


def changing(items, place, **changes):
    """Replaces an item of a list with a changed copy."""
    one = items[place]
    if isinstance(one, tuple):
        items[place] = one._replace(**changes)
    else:
        items[place] = getattr(one, "replacing", lambda **new: replace(one, **new))(**changes)


def findings(chaos, facts):
    lines = [*chaos.audit(facts), *chaos.missed_deadlines(facts.faults, 10, 30)]
    return [line.partition(":")[0] for line in lines]


UNEXCUSED = "Replies bought again that no fault excuses"
HARMS = [
    ("Tasks lost", lambda f: f.endings.pop(100)),
    ("Tasks lost", lambda f: changing(f.results, 0, status="error")),
    ("Tasks doubled", lambda f: f.endings.update([100])),
    ("Tasks doubled", lambda f: f.results.append(f.results[0].replacing(trials=[]))),
    ("Recorded replies bought again", lambda f: f.recorded.add(0)),
    (UNEXCUSED, lambda f: changing(f.faults, 0, losers=("b",))),
    (UNEXCUSED, lambda f: changing(f.faults, 0, began=5, landed=5)),
    (UNEXCUSED, lambda f: changing(f.faults, 0, began=20, landed=20)),
    (UNEXCUSED, lambda f: changing(f.purchases, 0, worker=None)),
    ("Replies in the wrong result, or in one twice", lambda f: changing(f.purchases, 4, job=100)),
    ("Replies that the witness did not see recorded", lambda f: f.recorded.remove(3)),
    ("Trials without recall", lambda f: changing(f.results[0].trials, 1, withheld=[])),
    ("Trials without recall", lambda f: changing(f.purchases, 1, examples=0)),
    *(("Lessons or examples lost", lambda f, n=n: f.memory.pop(n)) for n in range(4)),
    ("Lessons or examples doubled", lambda f: f.memory.append(f.memory[1])),
    ("Lessons or examples doubled", lambda f: changing(f.memory, 2, sources=2)),
    ("Lessons or examples that no result gives", lambda f: f.earlier_memory.clear()),
    (
        "Lessons or examples that Chroma cannot find",
        lambda f: changing(f.memory, 2, is_findable=False),
    ),
    ("Corrections or undos lost", lambda f: changing(f.results, 1, reviewed=None)),
    ("Corrections or undos lost", lambda f: f.edits.clear()),
    ("Corrections or undos doubled", lambda f: f.edits.update([101])),
    ("Prompts that quote deleted text", lambda f: changing(f.purchases, 4, secrets={"s"})),
    ("Files that hold deleted text", lambda f: f.files_with_secrets.add("appendonly.aof")),
    (
        "Killed workers after which work took over 10 s to flow",
        lambda f: changing(f.faults, 0, flowed=10.1),
    ),
    ("Faults after which recovery took over 30 s", lambda f: changing(f.faults, 0, recovery=31)),
    ("beat exited", lambda f: f.crashes.append("beat exited")),
]


@pytest.mark.parametrize(("finding", "harm"), HARMS)
def test_each_broken_promise_fails_the_audit_and_is_named(chaos, facts, finding, harm):
    assert findings(chaos, facts) == []
    harm(facts)
    assert findings(chaos, facts) == [finding]


def test_a_call_that_a_frozen_worker_sends_on_waking_is_excused(chaos, facts):
    changing(facts.purchases, 0, answered=40)
    assert findings(chaos, facts) == []


def test_a_seed_fixes_the_tasks_and_the_faults_and_every_kind_is_dealt(chaos):
    kinds = list(chaos.STRIKES)
    first, again, other = (
        (chaos.Workload(range(200), seed, False).jobs, chaos.deal(kinds, 50, Random(seed)))
        for seed in (1, 1, 2)
    )
    assert first == again != other
    dealt = [kind for volley in first[1] for kind in volley]
    assert (len(dealt), set(dealt)) == (50, set(kinds))


def test_a_campaign_goes_on_from_the_last_round_that_passed(chaos, tmp_path):
    plan = chaos.Plan(400, 2, 2, 0, 2, 4, 15, 20, False, [], [])
    rounds = chaos.Rounds(tmp_path, plan)
    folder = rounds.begin()
    for server in ("redis", "chroma"):
        (folder / server).mkdir()
        (folder / server / "data").write_text("passed")
    rounds.progress.memory = {"A lesson."}
    rounds.keep(seconds=1)
    (rounds.begin() / "redis" / "data").write_text("interrupted")

    resumed = chaos.Rounds(tmp_path, plan)
    assert (resumed.progress.rounds, resumed.progress.memory) == (1, {"A lesson."})
    assert (resumed.begin() / "redis" / "data").read_text() == "passed"
    with pytest.raises(chaos.Stuck, match="another campaign"):
        chaos.Rounds(tmp_path, replace(plan, seed=1))
