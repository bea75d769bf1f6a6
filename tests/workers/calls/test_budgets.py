import json
from contextlib import closing

import pytest

from reflexq import Client, InputError, ReflexqError
from reflexq.backend import Backend
from reflexq.pipelines.models.prices import Price, listed_price
from reflexq.testing import ScriptedEndpoint
from reflexq.workers.settings.environment import load_settings
from tests.support import calling, cashier, charges, eventually, flags, reflexq, write_rows

# A cent a token in, and two out.
PRICES = {model: {"input": 10_000, "output": 20_000} for model in ("actor", "reflector")}


def cost_of(usage):
    return pytest.approx(usage.input_tokens / 100 + usage.output_tokens / 50)


def test_a_cap_on_cost_pauses_within_the_calls_in_flight_and_can_be_raised(client):
    tasks = [{"prompt": "x" * 392, "expected": 100}] * 20  # A dollar each.
    with ScriptedEndpoint("100", latency=0.05) as endpoint:
        options = calling(endpoint, prices=PRICES, max_batch_cost=5, concurrency=3)
        batch = client.submit(tasks, **options)
        paused = batch.wait()
        assert (paused.cause, paused.usage.cost) == ("budget", len(endpoint.requests))
        assert 5 <= paused.usage.cost < 5 + 3
        assert "its budget is $5.00. Raise --max-batch-cost" in paused.reason
        batch.resume(max_batch_cost=100)
        assert batch.wait().usage.cost == len(endpoint.requests) == 20
    assert {result.usage.cost for result in batch.results()} == {1}


def test_a_cost_is_null_unless_every_call_has_a_price_and_a_cap_is_then_refused(client):
    with ScriptedEndpoint(cashier) as endpoint:
        half = calling(endpoint, prices={"actor": PRICES["actor"]})
        for cap in ("max_batch_cost", "max_daily_cost"):
            with pytest.raises(InputError, match='price of "reflector" is not known'):
                client.submit(charges(1), **half, **{cap: 1})
        assert not endpoint.requests
        batch = client.submit(charges(9), **half, max_batch_tokens=600, concurrency=1)
        assert batch.wait().usage.cost is None
        with pytest.raises(InputError, match="had no price"):
            batch.resume(prices=PRICES, max_batch_cost=1)


def test_a_days_budget_covers_every_batch_and_lone_calls_and_lifts_at_midnight(fresh_home):
    with (
        closing(Backend(load_settings(), lasting=True)) as up,
        ScriptedEndpoint(cashier) as endpoint,
        Client() as client,
    ):
        options = calling(endpoint, prices=PRICES)
        other = client.submit(charges(1), **options).wait().usage
        lone = options | {"memory": "flat"}
        client.memory().learn("Charge 1 dollars.", "1", passed=False, **lone)
        today = up.ledger.used_today()
        assert (today.calls, today.cost) == (other.calls + 1, cost_of(today))

        with pytest.raises(ReflexqError, match="daily budget"):
            client.memory().learn(
                "Charge 2 dollars.", "2", passed=False, **lone, max_daily_tokens=9
            )
        batch = client.submit(charges(1), **options, max_daily_cost=today.cost)
        assert (batch.wait().cause, len(endpoint.requests)) == ("daily_budget", 4)
        assert up.redis.zscore("reflexq:asleep", batch.id) % 86_400_000 == 0

        up.redis.delete(*up.redis.keys("reflexq:day:*"))
        up.redis.zadd("reflexq:asleep", {batch.id: 1})
        eventually(lambda: batch.status().passed)


@pytest.mark.parametrize(
    ("options", "done"),
    [({}, range(200, 208)), ({"pause_after_failures": 0}, [220]), ({"max_trials": 1}, [220])],
)
def test_a_batch_whose_first_200_tasks_all_fail_despite_retries_pauses_once(client, options, done):
    with ScriptedEndpoint("0") as endpoint:
        options = calling(endpoint, strategy="resample", max_trials=2) | options
        batch = client.submit(charges(220), **options)
        status = batch.wait()
        assert status.failed in done
        assert status.cause == ("failures" if status.pending else None)
        batch.resume()
        assert batch.wait().failed == 220


def test_a_dry_run_bounds_what_the_worst_run_then_spends(client, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        "actor.max_tokens = 50\nreflector.max_tokens = 50\n"
        + "".join(f"prices.{model} = {{ input = 10000, output = 20000 }}\n" for model in PRICES)
    )
    # An answer that is repeated would save a reflection.
    with ScriptedEndpoint(lambda _: f"{len(endpoint.requests):02} " + "no " * 65) as endpoint:
        run = ["run", write_rows(tmp_path / "t.jsonl", charges(3)), "--config", config]
        plan = json.loads(reflexq(*run, *flags(endpoint), "--dry-run", "--json").stdout)
        assert not endpoint.requests
        spent = json.loads(reflexq(*run, *flags(endpoint), "--json").stdout)["usage"]
    assert (plan["most_calls"], plan["unlimited"]) == (spent["calls"], [])
    assert spent["cost"] <= plan["most_cost"] <= 10 * spent["cost"]


def test_a_listed_price_goes_by_the_url():
    assert listed_price("gpt-4o-mini", "https://api.openai.com/v1").output > 0
    assert listed_price("gpt-4o-mini", "https://models.example/v1") is None
    assert listed_price("no-such-model", "https://api.openai.com/v1") is None
    tiered = listed_price("claude-sonnet-4-5", "https://api.anthropic.com/v1")
    assert tiered.above[200_000].input > tiered.input > tiered.cached_input


def test_cached_tokens_and_long_prompts_have_their_own_rates():
    price = Price(input=2, output=8, cached_input=0.5, above={1000: {"input": 4, "output": 16}})
    assert price.nanodollars(1000, 10, cached_tokens=400) == 1_480_000
    assert price.nanodollars(1001, 10, cached_tokens=400) == 4_164_000
