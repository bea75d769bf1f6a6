"""Retrying tasks, and rechecking their answers."""

import json

import pytest

from reflexq import InputError
from reflexq.memory.lesson import lesson_id
from reflexq.testing import Failure, ScriptedEndpoint
from tests.support import LESSON, calling, cashier, charges, flags, read_rows, reflexq, write_rows


def in_dollars(count):
    """`charges`, with the opposite check."""
    return [task | {"expected": task["expected"] // 100} for task in charges(count)]


def test_a_retry_repeats_only_the_step_that_broke(client, tmp_path):
    wanted = tmp_path / "wanted"
    broken = {
        "prompt": "Say 100.",
        "check": {"type": "mendable"},
        "metadata": {"file": str(wanted)},
    }
    with ScriptedEndpoint("100") as endpoint:
        batch = client.submit([broken, *charges(2)], **calling(endpoint, max_trials=1))
        assert batch.wait().error == 1
        wanted.write_text("100")
        assert batch.retry() == 1
        assert sorted(result.id for result in batch.as_completed()) == ["1", "t1", "t2"]
        assert batch.retry() == 0
    status = batch.status()
    assert (status.state, status.passed, status.failed, status.error) == ("finished", 2, 1, 0)
    assert (status.commonest_error, len(endpoint.requests)) == (None, 3)
    assert batch.result("1").usage.calls == 1


def test_a_failed_task_gets_as_many_trials_again_and_keeps_its_history(client, tmp_path, name):
    answers = iter(["1", "2", "3", "100"])
    out = tmp_path / "out.jsonl"
    with ScriptedEndpoint(lambda r: next(answers) if r.model == "actor" else "Hm.") as endpoint:
        assert (
            client.submit(charges(1), **calling(endpoint, batch_id=name, max_trials=2))
            .wait()
            .failed
        )
        assert "nothing to retry" in reflexq("retry", name).stderr
        status = json.loads(reflexq("retry", name, "--failed", "--out", out, "--json").stdout)
    assert (status["failed"], status["passed_by_trial"]) == (0, [0, 0, 0, 1])
    [result] = read_rows(out)
    assert [trial["answer"] for trial in result["trials"]] == ["1", "2", "3", "100"]
    assert result["usage"]["calls"] == status["usage"]["calls"] == 7


def test_a_recheck_calls_no_actor_and_withdraws_what_wrong_verdicts_taught(client, name, tmp_path):
    memory = client.memory(name)
    kept = memory.add("Never charge a card twice.", "Charge 9 dollars to the card.")
    with ScriptedEndpoint(cashier) as endpoint:
        options = calling(endpoint, memory="flat", namespace=name, concurrency=1, withhold=False)
        batch = client.submit(charges(2), **options, batch_id=name)
        assert batch.wait().passed_by_trial == [1, 1, 0]
        assert len(list(memory.lessons(examples=True))) == 4
        calls = len(endpoint.requests)
        corrected = write_rows(tmp_path / "corrected.jsonl", in_dollars(2))
        assert "overturned: 3." in reflexq("recheck", name, corrected).stdout
        assert len(endpoint.requests) == calls
        assert client.submit(corrected, **options, batch_id=name).wait().state == "finished"

    first, second = batch.results()
    assert (first.status, first.answer, len(first.trials)) == ("passed", "1", 2)
    assert (second.status, second.stop_reason) == ("failed", "overturned")
    status = batch.status()
    assert (status.passed_by_trial, status.failed) == ([1, 0, 0], 1)
    assert (status.recall.shown, status.recall.passed) == (2, 1)
    left, *examples = memory.lessons(examples=True)
    assert sorted(example.text for example in examples) == ["1", "2"]
    assert (left.id, left.evidence.shown, left.evidence.passed) == (kept.id, 3, 1)


def test_a_lesson_that_a_true_verdict_also_taught_stays(client, name):
    with ScriptedEndpoint(lambda r: cashier(r) if r.model == "reflector" else "1") as endpoint:
        options = calling(endpoint, memory="flat", namespace=name, max_trials=1)
        batch = client.submit(charges(2), **options)
        batch.wait()
        for _ in range(2):
            batch.recheck(in_dollars(2))
            status = batch.wait()
            assert (status.passed, status.failed, status.trials_overturned) == (1, 1, 1)
    assert [source.task_id for source in client.memory(name).sources(lesson_id(LESSON))] == ["t2"]


def test_a_batch_paused_by_a_wrong_check_is_rechecked_and_then_goes_on(client):
    tasks = [{"prompt": f"Task {n}"} for n in range(30)]
    with ScriptedEndpoint("yes") as endpoint:
        options = calling(endpoint, pause_after_failures=5, concurrency=4)
        batch = client.submit(tasks, **options, check={"type": "regex", "pattern": "no"})
        assert batch.wait().cause == "failures"
        calls, answered = len(endpoint.requests), sum(bool(one.trials) for one in batch.results())
        batch.recheck(check={"type": "regex", "pattern": "yes"})
        status = batch.wait()
        assert (status.state, status.failed, status.passed) == ("paused", 0, answered)
        assert len(endpoint.requests) == calls
        batch.resume()
        assert batch.wait().passed_by_trial == [30, 0, 0]
    assert len(endpoint.requests) == calls + 30 - answered


def test_a_recheck_that_breaks_loses_nothing_and_can_be_retried(client, tmp_path):
    wanted = tmp_path / "wanted"
    with ScriptedEndpoint("100") as endpoint:
        task = {"prompt": "Say 7.", "expected": 7, "metadata": {"file": str(wanted)}}
        batch = client.submit([task], **calling(endpoint, max_trials=1))
        batch.wait()
        batch.recheck(check={"type": "mendable"}, hidden_check={"type": "match", "answer": 100})
        assert batch.wait().error == 1
        wanted.write_text("100")
        batch.retry()
        assert (batch.wait().passed, batch.status().hidden_passed) == (1, 1)
    assert len(endpoint.requests) == 1


def test_a_task_at_the_gate_is_rechecked_and_a_persons_word_stands(client):
    with ScriptedEndpoint("1") as endpoint:
        batch = client.submit(charges(3), **calling(endpoint, max_trials=1, gate="failure"))
        batch.wait()
        batch.approve("t2")
        assert batch.wait().waiting == 2
        batch.recheck(in_dollars(3))
        batch.wait()
    assert [result.status for result in batch.results()] == ["passed", "passed", "waiting"]


@pytest.mark.parametrize(
    ("tasks", "said"),
    [
        (charges(1), "fewer tasks"),
        (charges(3), "more tasks"),
        ([task | {"prompt": "Other"} for task in charges(2)], "Task 1 has another prompt"),
        ([task | {"check": {"type": "pyhton"}} for task in charges(2)], "unknown check"),
    ],
)
def test_a_recheck_with_other_tasks_changes_nothing(client, tasks, said):
    with ScriptedEndpoint(cashier) as endpoint:
        batch = client.submit(charges(2), **calling(endpoint))
        before = batch.wait()
    with pytest.raises(InputError, match=said):
        batch.recheck(tasks)
    assert batch.status() == before


def test_a_running_or_cancelled_batch_is_not_rechecked(client):
    with ScriptedEndpoint(lambda _: Failure(503)) as endpoint:
        batch = client.submit(charges(1), **calling(endpoint))
        with pytest.raises(InputError, match="Pause it"):
            batch.recheck()
        batch.cancel()
        for reopen in (batch.recheck, batch.retry):
            with pytest.raises(InputError, match="was cancelled"):
                reopen()


def test_the_commands_pause_and_resume_and_say_how_to_raise_a_budget(client, name, tmp_path):
    with ScriptedEndpoint(cashier) as endpoint:
        tasks = write_rows(tmp_path / "t.jsonl", charges(3))
        reflexq("run", tasks, *flags(endpoint, batch_id=name, max_batch_tokens=1), expect=3)
        assert "is paused" in reflexq("pause", name).stdout
        assert (
            f"reflexq resume {name} --max-batch-tokens" in reflexq("resume", name, expect=3).stderr
        )
        reflexq("resume", name, "--max-batch-tokens=99999", "--detach")
        assert client.batch(name).wait().passed == 3
