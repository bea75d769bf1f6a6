import pytest

from reflexq import InputError
from reflexq.batches.options import given_options
from reflexq.compare.plan import make_plan
from reflexq.compare.wording import on_overlap
from reflexq.pipelines.options import Options
from reflexq.pipelines.strategies.presets import with_defaults
from reflexq.workers.settings.environment import load_settings
from tests.support import charges


def plan(tasks=None, options=None, **layout):
    return make_plan(load_settings(), tasks or charges(40), options or {}, **layout)


def ids(tasks):
    return [task.id for task in tasks]


def test_the_seed_alone_decides_the_split():
    learning, held_out = plan(learn_share=0.25).split
    assert (len(learning), len(held_out)) == (10, 30)
    assert sorted(ids(learning + held_out)) == sorted(task["id"] for task in charges(40))
    assert ids(plan(charges(40)[::-1], learn_share=0.25).split.learning) == ids(learning)
    assert ids(plan(options={"seed": 1}, learn_share=0.25).split.learning) != ids(learning)


def test_a_repeated_question_is_never_both_learnt_on_and_scored():
    tasks = [
        {"prompt": f"{word} {n}", "expected": n} for n in range(20) for word in ("Say", "say ")
    ]
    split = plan(tasks).split
    assert (len(split.learning), split.overlap) == (20, 0)
    assert plan(charges(5), held_out=charges(5, start=4)).split.overlap == 2


def test_twins_stay_on_one_side_under_any_id_or_system_message():
    tasks = [
        {"id": f"{system}{n}", "system": system, "prompt": f"Say {n}{end}", "expected": n}
        for n in range(20)
        for system, end in (("Be brief.", ""), ("Be kind.", ""), ("Be kind. ", "!"))
    ]
    learning, held_out = plan(tasks).split
    numbers = [{task.check[0]["answer"] for task in side} for side in (learning, held_out)]
    assert (len(learning), numbers[0] & numbers[1]) == (30, set())


def test_held_out_twins_of_the_tasks_to_learn_on_are_counted():
    twins = [task | {"id": f"new-{task['id']}", "system": "Be brief."} for task in charges(4, 4)]
    [said] = on_overlap(plan(charges(5), held_out=twins))
    assert "2 of 4" in said


def test_with_nothing_to_learn_every_task_is_scored():
    made = plan(arms="own,resample")
    assert tuple(map(len, made.split)) == (0, 40)
    assert [stage.name for stage in made.stages] == ["own"]


def test_every_memory_arm_reads_one_frozen_memory_that_is_not_the_users():
    learn, *scoring = plan(arms="lessons,examples,flat,random", score_trials=1, batch_id="c").stages
    learning, arms = Options(**learn.options), {s.name: Options(**s.options) for s in scoring}
    assert (learning.shares_lessons, learning.max_trials) == (True, 3)
    assert {one.namespace for one in (learning, *arms.values())} == {"compare/c"}
    assert {(one.freeze_memory, one.max_trials) for one in arms.values()} == {(True, 1)}
    assert (arms["flat"].memory, arms["random"].memory) == ("flat", "random")
    assert arms["lessons"].max_examples == arms["examples"].max_lessons == 0


def test_other_held_out_tasks_reuse_the_learning_and_nothing_else():
    dev, test = (plan(held_out=charges(5, start)).stages for start in (50, 60))
    assert {one.batch_id for one in dev} & {one.batch_id for one in test} == {dev[0].batch_id}


def test_the_id_follows_what_changes_answers_and_not_the_pace():
    assert plan(options={"concurrency": 2, "max_batch_tokens": 9}).id == plan().id
    assert plan(options={"temperature": 1}).id != plan().id != plan(charges(41)).id


def test_resampling_is_never_greedy_and_never_repeats_a_seed():
    made = plan(options={"temperature": 0, "actor": {"temperature": 0}, "seed": 7})
    first, second = (
        with_defaults(
            given_options(made.resampling(number, ["t1"], 99).options, load_settings())
        ).request_for("actor")
        for number in (1, 2)
    )
    assert first["temperature"] == 0.8
    assert (first["seed"], second["seed"]) == (1007, 2007)


@pytest.mark.parametrize(
    ("layout", "primary"),
    [
        ({}, ("retrieved", "none", "first_try")),
        ({"baseline": "resample"}, ("retrieved", "resample", "final")),
        ({"arms": ["flat", "lessons"]}, ("lessons", "flat", "first_try")),
        ({"arms": "none, own, resample"}, ("own", "resample", "final")),
    ],
)
def test_the_primary_comparison_is_settled_beforehand(layout, primary):
    design = plan(**layout).design
    assert (design.subject, design.baseline, design.measure) == primary


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"arms": "none,retreived"}, 'Did you mean "retrieved"'),
        ({"arms": "retrieved"}, "at least two arms"),
        ({"arms": "none,resample"}, "retries or recalls"),
        ({"baseline": "lessons"}, "must be an arm that retrieved is compared with"),
        ({"learn_share": 1.0}, "below 1"),
        ({"learn_share": 0.5, "held_out": charges(2)}, "not both"),
        ({"score_trials": 0}, "from 1 to 100"),
        ({"arms": "own,resample", "score_trials": 1}, "never retries"),
        ({"limit": 0}, "from 1 up"),
        ({"limit": 1}, "at least two different tasks"),
        ({"batch_id": "a:b"}, "not a valid name"),
        ({"batch_id": "a" * 101}, "up to 100"),
        ({"options": {"namespace": "mine"}}, "sets it for each arm"),
        ({"options": {"examples": False}, "arms": "none,examples"}, "shown nothing"),
        ({"held_out": [{"prompt": "No check."}]}, "there is no check"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(InputError, match=message):
        plan(**given)
