"""Each batch's part in a lesson can be taken out again, and the others' stay."""

import secrets

from hypothesis import given, settings
from hypothesis import strategies as st

from reflexq.memory.evidence.withdrawal import Withdrawal
from reflexq.memory.lesson import Lesson, Source
from reflexq.memory.store.lessons import LessonStore

batches = st.sampled_from(["a", "b", "c"])
changes = st.lists(
    st.tuples(st.just("pass"), batches, st.sampled_from(["one", "two", 'thr"ée']))
    | st.tuples(st.sampled_from(["delete", "pinned", "retired", "candidate"]), batches, st.none()),
    max_size=14,
)


def passes(store, batch, answer):
    example = Lesson(id="e", kind="example", text=answer, question="Count.")
    store.add(example, Source(task="Count.", batch=batch), replaces=True)


@settings(max_examples=150)
@given(changes)
def test_an_example_always_holds_an_answer_of_a_batch_that_is_left(stack, changes):
    store, answers = LessonStore(stack.redis, f"test-{secrets.token_hex(4)}"), {}
    for change, batch, answer in changes:
        before = store.get(["e"]).get("e")
        is_decided = before and before.state != "candidate"
        if change == "pass":
            passes(store, batch, answer)
            if not (is_decided and batch in answers and answer != before.text):
                answers[batch] = answer
            assert store.get(["e"])["e"].text == (before.text if is_decided else answer)
        elif change == "delete":
            withdrawal, leaving = Withdrawal.of_batch(store, batch), answers.pop(batch, None)
            lost = withdrawal.texts_lost().texts - {"Count."}
            assert lost == {leaving} - {None, *answers.values()}
            withdrawal.carry_out()
        else:
            store.set_state("e", change)
        example = store.get(["e"]).get("e")
        assert {s.batch: s.wording or example.text for s in store.sources("e")} == answers
        assert example.text in answers.values() if answers else example is None
        is_indexed = store.index_log.state("examples").size > 0
        assert is_indexed == bool(example and example.state != "retired")
    store.delete("e")
    stack.redis.srem("reflexq:namespaces", store.namespace)


def test_a_task_that_runs_again_and_again_keeps_a_bounded_number_of_sources(store):
    for number in range(30):
        passes(store, f"run-{number}", "one")
    kept = [source.batch for source in store.sources("e")]
    assert kept == ["run-0", *(f"run-{number}" for number in range(23, 30))]
