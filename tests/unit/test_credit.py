from reflexq.memory.credit import credit
from reflexq.memory.lesson import Evidence, Lesson
from reflexq.memory.recall import choose
from reflexq.pipelines.records import Run, Trial


def failed(feedback="wrong", **parts):
    return Trial(answer="", passed=False, feedback=feedback, **parts)


def passed(**parts):
    return Trial(answer="", passed=True, feedback="", **parts)


def fixers(*trials):
    return [lesson for lesson, count in credit(Run(trials=trials)) if count == "fixes"]


def test_an_easy_pass_verifies_nothing():
    assert credit(Run(trials=[passed(lessons=["a"])])) == [("a", "shown"), ("a", "passed")]


def test_only_what_was_new_to_the_passing_trial_fixed_it():
    first = failed(lessons=["old"], learned=["own"])
    assert fixers(first, passed(lessons=["old", "new"])) == ["own", "new"]


def test_a_lesson_after_which_the_same_failure_came_again_fixed_nothing():
    trials = [failed("A", learned=["idle"]), failed("A", learned=["a"]), failed("B", learned=["b"])]
    assert fixers(*trials, passed()) == ["a", "b"]
    assert fixers(*trials) == []


def test_a_weak_pass_is_no_evidence():
    assert credit(Run(trials=[failed(learned=["a"]), passed(weak=True, lessons=["b"])])) == []


def chosen(*found):
    pairs = [
        (Lesson(id=name, text=name, state=state, evidence=Evidence()), similarity)
        for name, state, similarity in found
    ]
    return [lesson.id for lesson in choose(pairs)]


def test_candidates_get_a_turn_only_where_nothing_verified_applies():
    assert chosen(("new", "candidate", 0.95), ("proven", "verified", 0.9)) == ["proven"]
    assert chosen(("new", "candidate", 0.95), ("far", "verified", 0.5)) == ["new"]
