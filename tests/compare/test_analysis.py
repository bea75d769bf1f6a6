import pytest

from reflexq.compare import analysis
from reflexq.compare.arms import DEFAULT_ARMS, Design
from reflexq.compare.wording import p_value, verdict
from tests.compare.support import outcomes


def judged(**marks):
    arms = {name: analysis.summarise(outcomes(one), 0) for name, one in marks.items()}
    test = analysis.paired_test(arms, *marks, "first_try")
    return verdict(analysis.conclude(test, arms), test, arms)


def test_a_solved_task_is_charged_for_learning_and_for_the_unsolved():
    arm = analysis.summarise(outcomes("++-!"), learning_tokens=60)
    assert (arm.final.solved, arm.final.total, arm.errors, arm.tokens_per_solved) == (2, 4, 1, 50)
    assert analysis.summarise(outcomes("--"), 60).tokens_per_solved is None


def test_the_verdict_gives_the_counts_the_interval_and_the_test():
    assert judged(
        retrieved="+" * 20 + "+" * 12 + "-" * 2 + "-" * 16,
        none="+" * 20 + "-" * 12 + "+" * 2 + "-" * 16,
    ) == (
        'Memory helped. On the first try, "retrieved" solved 32 of 50 (64%) and "none" solved '
        "22 of 50 (44%): +20 points (95% interval +6 to +33), p = 0.013."
    )


def test_a_verdict_on_retries_that_a_reference_steered_leads_with_the_first_try():
    none = outcomes("++++++------")
    own = {task: one.replacing(final=True) for task, one in none.items()}
    arms = {"own": analysis.summarise(own, 0), "none": analysis.summarise(none, 0)}
    test = analysis.paired_test(arms, "own", "none", "final")
    assert verdict("better", test, arms).startswith("Retrying helped. In the end")
    assert verdict("better", test, arms, uses_reference=True).startswith(
        'On the first try, "own" solved 6 of 12 (50%) and "none" solved 6 of 12 (50%). '
        "A reference answer then decided what to retry. Retrying helped."
    )


@pytest.mark.parametrize(
    ("marks", "headline"),
    [
        ({"retrieved": "+++++-", "none": "------"}, "Memory did not help measurably."),
        ({"retrieved": "------", "none": "++++++"}, "Memory did harm."),
        ({"retrieved": "++++++", "flat": "------"}, "The retrieved arm beat the flat arm."),
        (
            {"own": "++--", "resample": "+-+-"},
            "The default way of retrying did not measurably beat resampling.",
        ),
        (
            {"both": "++++++", "examples": "------"},
            "Showing both lessons and examples beat the examples arm.",
        ),
        ({"retrieved": "+++++++", "none": "------!"}, "Memory helped."),
        ({"retrieved": "+++++++", "none": "---!!!!"}, "Errors leave the answer unclear."),
        ({"retrieved": "!!!", "none": "!!!"}, "Errors leave the answer unclear."),
    ],
)
def test_the_verdict_claims_no_more_than_the_test_shows(marks, headline):
    assert judged(**marks).startswith(headline)


def test_each_secondary_question_is_asked_once_and_adjusted():
    arms = {name: analysis.summarise(outcomes("------"), 0) for name in DEFAULT_ARMS}
    arms["retrieved"] = analysis.summarise(outcomes("++++++"), 0)
    tests = analysis.secondary_tests(Design.of(DEFAULT_ARMS), arms, score_trials=1)
    assert [(test.other, test.measure, test.p, test.p_holm) for test in tests] == [
        ("flat", "first_try", 1 / 32, 3 / 32),
        ("random", "first_try", 1 / 32, 3 / 32),
        ("resample", "final", 1 / 32, 3 / 32),
    ]


def test_rounding_never_carries_a_p_value_over_the_threshold():
    assert list(map(p_value, (0.0004, 0.0498, 0.05, 1))) == ["<0.001", "0.049", "0.050", "1.000"]
