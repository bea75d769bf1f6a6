"""The fault benchmark in a short, seeded form, and the rule by which it excuses a repeat."""

import subprocess
import sys
from importlib import import_module

import pytest

from tests.support import ROOT, running

SHORT = "--tasks 300 --workers 2 --slots 4 --lease 4 --outage 5 --each 1 --deadline 120 --seed 0"


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("redis_on_path")
def test_a_batch_loses_nothing_and_buys_no_recorded_reply_again_through_every_kind_of_fault():
    command = [sys.executable, ROOT / "benchmarks" / "faults.py", *SHORT.split()]
    command += ["--plugin", ROOT / "tests" / "workers" / "quick_embedder.py"]
    with running(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as benchmark:
        said, _ = benchmark.communicate()
    assert benchmark.returncode == 0, said
    assert "Faults: 12, 6 under full load" in said


@pytest.mark.parametrize(
    ("struck", "landed", "first_call", "recorded", "cause"),
    [
        ("a", 11, (10, 12), {2: 31}, "in flight"),
        ("a", 11, (40, 41), {2: 31}, "stale"),
        ("a", 11, (10, 10.5), {1: 10.6, 2: 31}, "recorded"),
        ("b", 11, (40, 41), {2: 31}, "recorded"),
        ("b", 11, (10, 12), {2: 31}, "unexplained"),
        ("a", 5, (10, 12), {2: 31}, "unexplained"),
        ("a", 20, (10, 12), {2: 31}, "unexplained"),
    ],
)
def test_a_repeat_is_excused_only_by_a_fault_that_struck_its_worker_while_it_was_under_way(
    monkeypatch, struck, landed, first_call, recorded, cause
):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    rule = import_module("chaos.repeats")
    call = rule.Call(0, "first trial")
    bought = [rule.Purchase(1, call, "a", *first_call), rule.Purchase(2, call, "b", 30, 31)]
    fault = rule.Fault("freeze-worker", True, landed, landed, (struck,), 0)
    assert [why for why, _ in rule.repeats(bought, recorded, {0: 9}, [fault])] == [cause]
