import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from reflexq.local_model import engine as engine_module
from reflexq.local_model.chat_format import ChatFormat
from reflexq.local_model.engine import Engine
from reflexq.local_model.forward import BatchedModel
from reflexq.local_model.jobs import Job
from reflexq.local_model.weights import load_weights
from tests.support import eventually

pytestmark = [pytest.mark.real_model, pytest.mark.slow]


@pytest.fixture(scope="module")
def chat(small_model):
    return ChatFormat(small_model)


@pytest.fixture(scope="module")
def batched(small_model):
    return BatchedModel(load_weights(small_model))


@pytest.fixture
def steps(batched, monkeypatch):
    """For each step, how many tokens each conversation had read."""
    read, steps = batched.forward, []

    def counting(batch):
        steps.append([len(tokens) for tokens in batch.values()])
        return read(batch)

    monkeypatch.setattr(batched, "forward", counting)
    return steps


@pytest.fixture
def engine(batched, chat):
    engine = Engine(batched, chat)
    threading.Thread(target=engine.run, daemon=True).start()
    return engine


def about(chat, name):
    system = f"You are an assistant who gives short answers about a cat. The cat's name is {name}."
    return chat.encode(
        [
            {"role": "system", "content": system},
            {"role": "user", "content": "What is the cat's name?"},
        ]
    )


def test_a_prompt_is_read_once_and_gives_the_same_reply_again(engine, chat, steps):
    prompt = about(chat, "Oscar")
    whole = engine.generate(Job(prompt, 8))
    assert "Oscar" in whole.text
    again = engine.generate(Job(prompt, 8))
    assert replace(again, logprobs=None) == replace(whole, logprobs=None)
    assert dict(again.logprobs) == pytest.approx(dict(whole.logprobs), abs=0.3)
    assert [step for step in steps if step[0] > 8] == [[len(prompt)]]


def test_a_long_prompt_is_read_in_parts(engine, chat, steps, monkeypatch):
    monkeypatch.setattr(engine_module, "PREFILL_CHUNK", 10)
    assert "Luna" in engine.generate(Job(about(chat, "Luna"), 8)).text
    assert max(steps) == [10]


def test_a_job_joins_a_reply_that_is_under_way_and_can_end_before_it(engine, chat):
    long = Job(chat.encode([{"role": "user", "content": "Write a long story."}]), 60)
    with ThreadPoolExecutor() as pool:
        pool.submit(engine.generate, long)
        eventually(lambda: long.output)
        assert engine.generate(Job(about(chat, "Max"), 2)).output_tokens == 2
        assert not long.reply.done()


def test_jobs_that_do_not_fit_together_take_turns(engine, chat, steps, monkeypatch):
    monkeypatch.setattr(engine_module, "MAX_RUNNING_TOKENS", 5)
    with ThreadPoolExecutor() as pool:
        tom, max_ = pool.map(engine.generate, [Job(about(chat, n), 8) for n in ("Tom", "Max")])
    assert "Tom" in tom.text
    assert "Max" in max_.text
    assert {len(step) for step in steps} == {1}


def test_a_step_that_fails_does_not_stop_the_next(engine, chat):
    with pytest.raises(IndexError):
        engine.generate(Job([10**9], 8))
    assert "Oscar" in engine.generate(Job(about(chat, "Oscar"), 8)).text
