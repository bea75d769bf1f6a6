from hypothesis import given
from hypothesis import strategies as st

from reflexq.compare.resampling import resample, tokens_of
from tests.compare.support import outcome, outcomes


def always_failing(price):
    return lambda _, tasks, trials: dict.fromkeys(
        tasks, outcome(False, price * trials, trials=trials)
    )


@given(tasks=st.integers(1, 30), each=st.floats(10, 300), price=st.integers(3, 10))
def test_resampling_spends_the_budget_and_less_than_one_sample_more(tasks, each, price):
    budget = round(tasks * each)
    ended = resample(outcomes("-" * tasks), budget, always_failing(price))
    assert budget <= tokens_of(ended) < budget + 10
    trials = [one.trials for one in ended.values()]
    assert max(trials) - min(trials) <= 1


def test_tokens_that_a_pass_leaves_over_go_to_the_tasks_that_still_fail():
    def sample(number, tasks, trials):
        failed = always_failing(10)(number, tasks, trials)
        return failed | ({"t0": outcome(True)} if "t0" in tasks else {})

    ended = resample(outcomes("--+!"), 140, sample)
    assert [one.trials for one in ended.values()] == [2, 10, 1, 1]
    assert (ended["t0"].first_try, ended["t0"].final) == (False, True)


def test_a_hopeless_task_is_not_sampled_for_ever():
    assert resample(outcomes("-"), 10**9, always_failing(10))["t0"].trials == 100


def test_the_hidden_check_neither_asks_for_a_sample_nor_chooses_the_answer():
    first = {"a": outcome(False, passed=True), "b": outcome(True, passed=False, score=0.2)}
    ended = resample(
        first, 30, lambda _, tasks, __: dict.fromkeys(tasks, outcome(False, score=0.5))
    )
    assert [(one.trials, one.final) for one in ended.values()] == [(1, False), (2, False)]
