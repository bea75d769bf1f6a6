from math import comb

import pytest

from reflexq.compare.stats import Pairs, holm, mcnemar, newcombe, wilson


@pytest.mark.parametrize(
    ("passed", "total", "interval"),
    [
        (81, 263, (0.2553, 0.3662)),
        (15, 148, (0.0624, 0.1605)),
        (0, 20, (0, 0.1611)),
        (1, 29, (0.0061, 0.1718)),
        (29, 29, (0.8830, 1)),
    ],
)
def test_wilson_intervals_have_their_known_values(passed, total, interval):
    assert wilson(passed, total) == pytest.approx(interval, abs=5e-5)


@pytest.mark.parametrize(
    ("wins", "losses", "p"),
    [(0, 0, 1), (4, 4, 1), (5, 0, 1 / 16), (6, 0, 1 / 32), (1, 7, 9 / 128), (12, 2, 212 / 2**14)],
)
def test_the_paired_test_is_exact_and_two_sided(wins, losses, p):
    assert mcnemar(wins, losses) == mcnemar(losses, wins) == p


def test_the_paired_test_copes_with_thousands_of_disagreements():
    assert mcnemar(5098, 4902) == pytest.approx(0.0512, abs=1e-4)
    assert mcnemar(5000, 0) == 0


@pytest.mark.parametrize("tosses", [1, 6, 17, 60])
def test_equal_arms_are_told_apart_at_most_one_time_in_twenty(tosses):
    misled = [wins for wins in range(tosses + 1) if mcnemar(wins, tosses - wins) < 0.05]
    assert sum(comb(tosses, wins) for wins in misled) / 2**tosses <= 0.05


@pytest.mark.parametrize(
    ("pairs", "interval"),
    [
        (Pairs(36, 12, 2, 0), (0.0569, 0.3404)),
        (Pairs(20, 12, 2, 16), (0.0562, 0.3292)),
        (Pairs(1, 1, 7, 12), (-0.5069, -0.0256)),
    ],
)
def test_intervals_for_a_paired_difference_have_their_known_values(pairs, interval):
    assert newcombe(pairs) == pytest.approx(interval, abs=1e-4)


def test_arms_that_always_agree_still_leave_room_for_a_difference():
    low, high = newcombe(Pairs(0, 0, 0, 20))
    assert -low == high == pytest.approx(0.1611, abs=5e-5)


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.02, 0.02, 0.9]) == pytest.approx([0.06, 0.06, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]
