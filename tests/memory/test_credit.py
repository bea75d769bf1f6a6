from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexq.cli.summary import worth_of_recall
from reflexq.memory.effect import Experiment
from reflexq.memory.evidence.choices import Chooser, read_tallies
from reflexq.memory.evidence.credit import credit, credit_to_aids, credit_to_recall
from reflexq.memory.evidence.holdouts import Recall, hold_out
from reflexq.memory.index.search import Match
from reflexq.memory.lesson import Evidence, Lesson, state_of
from reflexq.memory.recall import choose
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Run, Trial
from reflexq.workers.ledger.totals.choices import choices_in_words


def failed(feedback="wrong", **parts):
    return Trial(answer="", passed=False, feedback=feedback, **parts)


def passed(**parts):
    return Trial(answer="", passed=True, feedback="", **parts)


def fixers(*trials):
    return [lesson for lesson, count in credit(Run(trials=trials)) if count == "fixes"]


def test_an_easy_pass_verifies_nothing():
    assert credit(Run(trials=[passed(lessons=["a"])])) == [("a", "shown"), ("a", "passed")]


def test_only_what_was_new_to_the_passing_trial_fixed_it():
    assert fixers(failed(lessons=["old"]), passed(lessons=["old", "new"])) == ["new"]


def test_a_lesson_that_rode_along_with_the_tasks_own_fixed_nothing():
    assert fixers(failed(learned=["own"]), passed(lessons=["new"])) == ["own"]


def test_a_lesson_fixed_nothing_unless_the_score_rose_and_the_task_then_passed():
    trials = [
        failed("A", score=0.2, learned=["idle"]),
        failed("Other words", score=0.2, learned=["a"]),
        failed("B", score=0.6, learned=["b"]),
    ]
    assert fixers(*trials, passed()) == ["a", "b"]
    assert fixers(*trials) == []


def test_a_withheld_lesson_is_credited_with_how_the_trial_went_without_it():
    run = Run(trials=[passed(withheld=["a"], measured=["a"])])
    assert credit(run) == [("a", "withheld"), ("a", "withheld_passed")]


def test_a_trial_that_is_denied_everything_says_nothing_of_one_lesson():
    run = Run(trials=[passed(withheld=["a"], all_withheld=True, measures_recall=True)])
    assert credit(run) == []
    assert credit_to_recall(run) == ["withheld", "withheld_passed"]


def test_recall_as_a_whole_is_judged_by_first_trials_for_which_it_found_something():
    assert credit_to_recall(Run(trials=[failed(examples=["e"])])) == ["shown"]
    assert credit_to_recall(Run(trials=[passed()])) == []
    assert credit_to_recall(Run(trials=[failed(), passed(lessons=["a"])])) == []


def test_a_weak_pass_is_no_evidence():
    assert credit(Run(trials=[failed(learned=["a"]), passed(weak=True, lessons=["b"])])) == []


def chosen(*found):
    pairs = [
        Match(Lesson(id=name, text=name, state=state, evidence=Evidence()), similarity)
        for name, state, similarity in found
    ]
    return [lesson.id for lesson in choose(pairs)]


def test_candidates_get_a_turn_only_where_nothing_verified_applies():
    assert chosen(("new", "candidate", 0.95), ("proven", "verified", 0.9)) == ["proven"]
    assert chosen(("new", "candidate", 0.95), ("far", "verified", 0.5)) == ["new"]


def chooser(counts, random):
    return Chooser(read_tallies(counts), random)


def trials_until_retired(with_it, without_it, seed):
    random, counts = Random(seed), Counter()
    for _ in range(300):
        if state_of("candidate", Evidence(**counts)) == "retired":
            return counts["shown"]
        recall = hold_out(
            Recall(shown=[Lesson(id="a", text="", evidence=counts)]), chooser({}, random)
        )
        trial = Trial(answer="", passed=random.random() < (with_it if recall.shown else without_it))
        counts.update(count for _, count in credit(Run(trials=[recall.noted_on(trial)])))
    return None


def test_a_harmful_lesson_is_soon_retired_and_a_harmless_one_is_not():
    assert all(trials_until_retired(0, 1, seed) < 40 for seed in range(30))
    assert not any(trials_until_retired(0.5, 0.5, seed) for seed in range(30))


def test_a_useless_lesson_gets_no_credit_for_tasks_that_become_easier():
    seems_to_help = Counter()
    for seed in range(40):
        random, own, whole, aids = Random(seed), Counter(), Counter(), Counter()
        for number in range(300):
            recall = hold_out(
                Recall(shown=[Lesson(id="a", text="", evidence=own)]), chooser(aids, random)
            )
            trial = Trial(answer="", passed=random.random() < (0.2 if number < 100 else 0.95))
            run = Run(trials=[recall.noted_on(trial)])
            own.update(count for _, count in credit(run))
            whole.update(credit_to_recall(run))
            aids.update(credit_to_aids(run))
        seems_to_help.update(lesson=Experiment(**own).helps, recall=Experiment(**whole).helps)
    assert max(seems_to_help.values()) <= 3


def test_a_lesson_whose_tasks_are_merely_hard_is_not_retired():
    assert not Evidence(matched=1000, matched_passed=0, withheld=1000, withheld_passed=0).harms


@given(*[st.integers(0, 10**6)] * 4)
def test_only_a_lesson_that_lowers_the_pass_rate_harms(passes, fails, without, fails_without):
    counts = Experiment(
        matched=passes + fails,
        matched_passed=passes,
        withheld=without + fails_without,
        withheld_passed=without,
    )
    assert not counts.harms or counts.effect.gain < 0
    assert counts.effect is None or -1 <= counts.effect.low < counts.effect.high <= 1


@pytest.mark.parametrize(
    ("own", "whole", "share"),
    [
        ({"shown": 50, "passed": 50}, {}, 0.01),
        ({"shown": 50, "passed": 0}, {}, 0.49),
        ({}, {"shown": 20, "matched": 20, "passed": 2, "without": 20, "without_passed": 18}, 0.98),
    ],
    ids=["while it passes", "while it fails", "once new lessons have done harm"],
)
def test_the_share_that_is_withheld_follows_the_evidence(own, whole, share):
    lesson, random = Lesson(id="a", text="", evidence=own), Random(0)
    whole = {f"aid:lessons:{name}": count for name, count in whole.items()}
    denied = [
        bool(hold_out(Recall(shown=[lesson]), chooser(whole, random)).withheld) for _ in range(2000)
    ]
    assert sum(denied) / 2000 == pytest.approx(share, rel=0.1, abs=0.005)


def tally(aid, passed, shown, passed_without, without):
    counts = {"shown": shown, "passed": passed, "matched": min(shown, without)}
    counts |= {"without": without, "without_passed": passed_without, "withheld": without}
    return {f"aid:{aid}:{name}": count for name, count in counts.items()}


UNCLEAR = tally("lessons", 11, 39, 4, 19)
EXAMPLE = Lesson(id="example", kind="example", question="?", text="")
LESSONS = [
    Lesson(id="new", text=""),
    Lesson(id="old", text="", evidence={"shown": 9, "passed": 3}),
    Lesson(id="helps", text="", evidence={"matched": 20, "matched_passed": 20, "withheld": 20}),
    Lesson(id="pin", text="", state="pinned"),
]


@pytest.mark.parametrize(
    ("counts", "recall", "is_retry", "withheld"),
    [
        (UNCLEAR, {}, False, ("new", "old")),
        (tally("lessons", 30, 39, 4, 19), {}, False, ()),
        (tally("lessons", 2, 8, 0, 1), {}, False, ()),
        (UNCLEAR, {"shown": LESSONS}, False, ()),
        (UNCLEAR | tally("examples", 2, 20, 18, 20), {}, False, ("example",)),
        (UNCLEAR, {"self_taught": True}, False, ()),
        (UNCLEAR, {}, True, ()),
    ],
    ids=["unclear", "a gain", "unmeasured", "no example", "examples harm", "its own", "a retry"],
)
def test_a_trial_that_explores_nothing_adds_lessons_to_examples_only_for_a_clear_gain(
    counts, recall, is_retry, withheld
):
    frozen = Chooser(read_tallies(counts), Random(0), explores=False)
    found = Recall(**{"shown": [EXAMPLE, *LESSONS], **recall})
    assert hold_out(found, frozen, is_retry=is_retry).withheld == withheld


def test_a_trial_that_explores_goes_on_measuring_lessons_beside_examples():
    found, exploring = Recall(shown=[EXAMPLE, LESSONS[0]]), chooser(UNCLEAR, Random(0))
    assert 50 < sum(not hold_out(found, exploring).withheld for _ in range(100)) < 90


def test_a_summary_says_when_frozen_trials_would_go_without_lessons():
    [unclear] = choices_in_words(read_tallies(UNCLEAR), Options())
    [clear] = choices_in_words(read_tallies(tally("lessons", 30, 39, 4, 19)), Options())
    assert unclear.endswith("so a frozen or unchecked trial with examples gets no new one.")
    assert clear.endswith("30 of 39 passed with them, and 4 of 19 without.")


@pytest.mark.parametrize(
    ("with_it", "without", "verdict"),
    [(18, 2, "Recall helped, +80 points"), (2, 18, "Recall did harm, -80"), (9, 10, "no clear")],
)
def test_a_summary_says_what_recall_gained_or_cost(with_it, without, verdict):
    counts = Experiment(matched=20, matched_passed=with_it, withheld=20, withheld_passed=without)
    assert verdict in worth_of_recall(counts)
