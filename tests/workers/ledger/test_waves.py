"""What a batch does with each thing that a provider's Batch API can answer."""

import math

import pytest

from reflexq.batches.erasure import erase_quotations
from reflexq.memory.evidence.withdrawal import LostTexts
from reflexq.memory.store.lessons import LessonStore
from reflexq.pipelines.errors import InputError
from reflexq.testing import Failure, ScriptedBatchApi, ScriptedEndpoint, ToolCall
from reflexq.workers.ledger.batches.reopening import reopen_to_recheck
from tests.support import cashier, charges
from tests.workers.ledger.waves import PRICES, right


def sizes(provider):
    return [len(job.requests) for job in provider.jobs]


def test_a_wave_holds_every_task_and_one_model_and_costs_half(worker):
    with ScriptedBatchApi(cashier) as provider:
        worker.start(provider, 20, prices=PRICES, strategy="reflexion", max_task_seconds=30)
        status = worker.until_settled()
    assert status.passed_by_trial == [0, 20, 0]
    assert [job.models for job in provider.jobs] == [{"actor"}, {"reflector"}, {"actor"}]
    assert sizes(provider) == [20, 20, 20]
    assert provider.files == []
    assert [result.answer for result in worker.results()] == [f"{n}00" for n in range(1, 21)]
    usage = status.usage
    assert usage.cost == pytest.approx((usage.input_tokens + 5 * usage.output_tokens) / 10**6)


def test_tools_judges_and_escalation_all_go_through_waves(worker):
    def script(request):
        if request.model == "judge":
            return f'{{"score": {10 if "Strong answer" in request.text else 1}, "feedback": "So."}}'
        if request.messages[-1]["role"] != "tool":
            return ToolCall("python", {"code": "print(6 * 7)"})
        return "Strong answer" if request.model == "strong" else "Weak answer"

    task = {"prompt": "Multiply.", "tools": ["python"], "check": {"type": "rubric"}}
    with ScriptedBatchApi(script) as provider:
        worker.start(provider, [task], judge_model="judge", escalate_to="strong", max_trials=2)
        worker.until_settled()
    [result] = worker.results()
    assert (result.status, result.model) == ("passed", "strong")
    models = [model for job in provider.jobs for model in job.models]
    assert models == ["actor", "actor", "judge", "strong", "strong", "judge"]
    assert len(provider.requests) == 6


def test_a_failed_line_is_sent_again_or_ends_its_task_alone(worker):
    once = [Failure(500, "A hiccup.")]

    def script(request):
        if "Charge 1 " in request.text and once:
            return once.pop()
        if "Charge 2 " in request.text:
            return Failure(500, "Never.")
        if "Charge 3 " in request.text:
            return Failure(400, "Something about this prompt.")
        if "Charge 4 " in request.text:
            return Failure(400, "Too long.", "context_length_exceeded")
        return right(request)

    with ScriptedBatchApi(script) as provider:
        worker.start(provider, 5)
        status = worker.until_settled()
    results = worker.results()
    assert [one.status for one in results] == ["passed", "error", "error", "error", "passed"]
    assert "Never. It failed in 3 waves." in results[1].error
    assert "Too long" in results[3].error
    assert sizes(provider) == [5, 2, 1]
    assert status.usage.calls == 2


def test_a_field_that_the_model_refuses_is_left_out_of_the_next_wave(worker):
    def script(request):
        is_refused = "temperature" in request.body
        return Failure(400, "Unsupported value: 'temperature'.") if is_refused else cashier(request)

    with ScriptedBatchApi(script) as provider:
        worker.start(provider, 3, temperature=0.5, strategy="feedback", max_trials=2)
        assert worker.until_settled().failed == 3
    assert sizes(provider) == [3, 3, 3]


def test_one_refused_prompt_does_not_cost_the_others_their_structured_output(worker):
    def script(request):
        return Failure(400, "Bad request.") if "Charge 1 " in request.text else "{}"

    schema = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}
    tasks = [{"prompt": task["prompt"]} for task in charges(2)]
    with ScriptedBatchApi(script) as provider:
        worker.start(provider, tasks, output_schema=schema, strategy="feedback")
        status = worker.until_settled()
    assert (status.error, status.failed) == (1, 1)
    assert all(
        "response_format" in one.body for one in provider.requests if "Charge 2 " in one.text
    )


@pytest.mark.parametrize("code", ["model_not_found", None])
def test_a_refused_model_pauses_the_batch_once_and_can_be_corrected(worker, code):
    def script(request):
        return right(request) if request.model == "other" else Failure(400, "No.", code)

    with ScriptedBatchApi(script) as provider:
        worker.start(provider, 12)
        status = worker.until_settled()
        assert (status.cause, status.error) == ("options", 0)
        worker.resume(model="other")
        assert worker.until_settled().passed == 12
    assert sizes(provider) == [12, 12]


@pytest.mark.parametrize("ending", ["expired", "cancelled", "failed"])
def test_only_what_a_wave_left_unanswered_is_sent_again(worker, ending):
    answered = 0 if ending == "failed" else 2
    with ScriptedBatchApi(right, math.inf) as provider:
        worker.start(provider, 5)
        worker.until_out()
        provider.answer(answered)
        provider.end(ending)
        worker.until(lambda: len(provider.jobs) == 2)
        provider.end()
        status = worker.until_settled()
    assert (status.passed, status.usage.calls, sizes(provider)) == (5, 5, [5, 5 - answered])
    assert provider.files == []


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_a_second_such_wave_in_a_row_pauses_the_batch(worker, ending):
    with ScriptedBatchApi(right, math.inf) as provider:
        worker.start(provider, 2)
        worker.until_out()
        provider.end(ending)
        worker.until(lambda: len(provider.jobs) == 2)
        provider.end(ending)
        status = worker.until_settled()
    assert status.cause == "service"
    assert ending in status.reason
    assert len(provider.jobs) == 2


@pytest.mark.parametrize(
    "limit", [{"max_requests": 4}, {"max_file_bytes": 900}, {"max_queued_tokens": 35}]
)
def test_waves_shrink_to_the_providers_limits(worker, limit):
    with ScriptedBatchApi(right, **limit) as provider:
        worker.start(provider, 10)
        status = worker.until_settled()
    assert (status.passed, len(provider.requests), provider.files) == (10, 10, [])
    assert 1 < sum(job.status == "completed" for job in provider.jobs) <= 5


def test_a_wave_keeps_to_the_documented_limit_on_lines_without_being_told(worker, monkeypatch):
    monkeypatch.setattr("reflexq.workers.calls.waves.planning.MOST_REQUESTS", 4)
    with ScriptedBatchApi(right) as provider:
        worker.start(provider, 10)
        assert worker.until_settled().passed == 10
    assert sizes(provider) == [4, 4, 2]


def test_a_queue_that_others_have_filled_is_waited_for(worker):
    with ScriptedBatchApi(right, math.inf, max_queued_tokens=34) as provider:
        worker.start(provider, 4, batch="other")
        worker.until(lambda: provider.jobs)
        worker.start(provider, 2)
        worker.until(lambda: "queue is full" in (worker.status().trouble or ""))
        status = worker.until(lambda: provider.end() or worker.status().settled)
    assert status.passed == 2
    assert len(provider.requests) == 6


def test_a_request_that_no_queue_could_hold_ends_its_task_alone(worker):
    tasks = [{"prompt": "Long. " * 100, "expected": "x"}, *charges(2)]
    with ScriptedBatchApi(right, max_queued_tokens=50) as provider:
        worker.start(provider, tasks)
        status = worker.until_settled()
    assert (status.passed, status.error) == (2, 1)


def test_no_more_is_parked_than_redis_has_room_for(worker, monkeypatch):
    monkeypatch.setattr("reflexq.workers.ledger.admission.headroom._MOST_PARKED_BYTES", 500)
    with ScriptedBatchApi(right) as provider:
        worker.start(provider, 20, concurrency=1)
        assert worker.until_settled().passed == 20
    assert 1 < max(sizes(provider)) < 10


@pytest.mark.parametrize("budget", [{"max_batch_cost": 0.0002}, {"max_batch_tokens": 150}])
def test_a_wave_is_cut_to_the_budget_before_it_is_sent(worker, budget):
    with ScriptedBatchApi(right) as provider:
        worker.start(provider, 40, prices=PRICES, **budget)
        status = worker.until_settled()
        [(name, most)] = budget.items()
        used = status.usage.cost if "cost" in name else status.usage.tokens
        assert status.cause == "budget"
        assert name.replace("_", "-") in status.reason
        assert 0.75 * most < used <= most
        worker.resume(**{name: 100 * most})
        assert worker.until_settled().passed == len(provider.requests) == 40


def test_a_wave_that_is_out_counts_against_the_days_budget(worker):
    options = {"max_daily_tokens": 100, "actor": {"max_tokens": 10}}
    with ScriptedBatchApi(right, math.inf) as provider:
        worker.start(provider, 5, **options)
        worker.until_out()
        worker.start(provider, 5, batch="next", **options)
        worker.until(lambda: worker.status("next").cause == "daily_budget")
    assert sizes(provider) == [5]
    assert "other batches' waves" in worker.status("next").reason


def test_direct_calls_leave_what_a_wave_has_reserved_of_the_days_budget(worker):
    with ScriptedBatchApi(right, math.inf) as provider:
        worker.start(provider, 5, actor={"max_tokens": 100})
        worker.until_out()
        worker.start(provider, 1, batch="direct", batch_api=False, max_daily_tokens=300)
        worker.until(lambda: worker.status("direct").settled)
        assert "waves that are out" in (worker.status("direct").reason or "")
        assert not provider.requests
        provider.end()
        worker.until_settled()
        worker.resume("direct")
        worker.until(lambda: worker.status("direct").passed)


@pytest.fixture
def first_round_of_two(monkeypatch):
    monkeypatch.setattr("reflexq.workers.ledger.admission.order._FIRST_ROUND", 2)


@pytest.mark.usefixtures("first_round_of_two")
def test_a_broken_check_pauses_the_batch_before_the_rest_is_bought(worker):
    with ScriptedBatchApi(lambda request: f"Wrong {len(provider.requests)}") as provider:
        worker.start(provider, 50, pause_after_failures=2, strategy="feedback")
        assert worker.until_settled().cause == "failures"
    assert sizes(provider) == [2, 2, 2]


@pytest.mark.usefixtures("first_round_of_two")
@pytest.mark.parametrize(
    ("options", "waves"),
    [({}, [2, 20, 8]), ({"gate": "always"}, [2, 20, 8]), ({"scouts": False}, [30])],
)
def test_waves_grow_with_the_tasks_that_are_through(worker, options, waves):
    with ScriptedBatchApi(right) as provider:
        worker.start(provider, 30, **options)
        worker.until(lambda: len(provider.requests) == 30)
    assert sizes(provider) == waves


@pytest.mark.usefixtures("first_round_of_two")
def test_rows_with_no_check_take_one_wave(worker):
    tasks = [{"prompt": task["prompt"]} for task in charges(5)]
    with ScriptedBatchApi(right) as provider:
        worker.start(provider, tasks, check={"type": "none"})
        assert worker.until_settled().answered == 5
    assert sizes(provider) == [5]


def test_an_endpoint_with_no_batch_api_is_found_before_any_is_paid(worker):
    with ScriptedBatchApi(cashier) as provider, ScriptedEndpoint(cashier) as plain:
        others = {"endpoints": {"plain": {"base_url": plain.url}}, "reflector_model": "plain:r"}
        worker.start(provider, 2, **others)
        status = worker.until_settled()
        assert status.cause == "options"
        assert f"{plain.url} has no Batch API" in status.reason
        assert not (provider.jobs)
        assert not (provider.requests)
        assert not (provider.files)
        assert not (plain.requests)
        worker.resume(batch_api=False)
        assert worker.until_settled().usage.calls
        assert not provider.jobs


def test_a_paused_batch_collects_its_wave_and_sends_no_other(worker):
    with ScriptedBatchApi(cashier, math.inf) as provider:
        worker.start(provider, 3)
        assert "A wave has been out at the Batch API since 20" in worker.until_out().wave_news
        worker.ledger.pause("b", "Asked.", "request")
        with pytest.raises(InputError, match="has a wave out"):
            reopen_to_recheck(worker.redis, "b", worker.ledger.options("b"))
        provider.end()
        status = worker.until_settled()
        worker.turn()
    assert (status.state, status.usage.calls, len(provider.jobs)) == ("paused", 3, 1)


def test_a_recheck_waits_for_its_judges_wave(worker):
    def script(request):
        return '{"score": 1, "feedback": "No."}' if request.model == "judge" else right(request)

    tasks = [{"prompt": task["prompt"]} for task in charges(3)]
    with ScriptedBatchApi(script) as provider:
        worker.start(provider, tasks, check={"type": "regex", "pattern": "00"}, judge_model="judge")
        assert worker.until_settled().passed == 3
        judged = worker.ledger.options("b").model_copy(update={"check": {"type": "rubric"}})
        reopen_to_recheck(worker.redis, "b", judged)
        worker.resume()
        status = worker.until_settled()
    assert (status.state, status.failed, sizes(provider)) == ("finished", 3, [3, 3])


def test_a_request_that_may_quote_a_deleted_lesson_is_erased_and_made_afresh(worker):
    with ScriptedBatchApi(right) as provider:
        worker.start(provider, 3, namespace="n", memory="flat")
        worker.until(lambda: worker.redis.hlen("reflexq:batch:b:requests") == 3)
        erase_quotations(worker.redis, "n", LostTexts({"A lesson."}, set()))
        assert not worker.redis.exists("reflexq:batch:b:requests")
        assert worker.until_settled().passed == len(provider.requests) == 3


def test_a_request_is_not_stored_if_a_deletion_has_come_since_its_recall(worker, monkeypatch):
    recall = worker.steps.memory.recall

    def overtaken(claim):
        monkeypatch.setattr(worker.steps.memory, "recall", recall)
        found = recall(claim)
        LessonStore(worker.redis, "n").deletions.record()
        return found

    monkeypatch.setattr(worker.steps.memory, "recall", overtaken)
    with ScriptedBatchApi(right) as provider:
        worker.start(provider, 1, namespace="n", memory="flat")
        worker.until(lambda: worker.redis.exists("reflexq:batch:b:parked"))
        assert not worker.redis.exists("reflexq:batch:b:requests")
        assert worker.until_settled().passed == len(provider.requests) == 1


def test_deleting_a_cancelled_batch_leaves_nothing_of_its_waves(worker):
    with ScriptedBatchApi(right, math.inf) as provider:
        worker.start(provider, 5)
        worker.until_out()
        provider.answer(2)
        worker.ledger.cancel("b")
        assert not worker.status().settled
        status = worker.until_settled()
    assert (provider.jobs[0].status, status.usage.calls, provider.files) == ("cancelled", 2, [])
    assert worker.ledger.delete("b", worker.ledger.ending("b"))
    assert worker.redis.keys("reflexq:batch:*") == worker.redis.keys("reflexq:reserved") == []
