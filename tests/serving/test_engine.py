import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ctranslate2
import pytest

from reflexq.local_model import engine as engine_module
from reflexq.local_model.batching import Job
from reflexq.local_model.chat_format import ChatFormat
from reflexq.local_model.engine import Engine

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def chat(small_model):
    return ChatFormat(small_model)


@pytest.fixture
def engine(small_model, chat):
    engine = Engine(small_model, chat)
    threading.Thread(target=engine.run, daemon=True).start()
    return engine


def about(chat, name):
    system = f"You are an assistant who gives short answers about a cat. The cat's name is {name}."
    question = "What is the cat's name?"
    return chat.encode(
        [{"role": "system", "content": system}, {"role": "user", "content": question}]
    )


def test_a_cached_preamble_gives_the_reply_that_the_whole_prompt_does(engine, chat):
    prompt = about(chat, "Oscar")
    whole = engine.generate(Job(replace(prompt, openings=()), 8))
    assert "Oscar" in whole.text
    assert [engine.generate(Job(prompt, 8)) for _ in range(2)] == [whole, whole]


def test_the_cache_is_emptied_when_it_is_full(engine, chat, monkeypatch):
    unload, unloads = ctranslate2.Generator.unload_model, []
    monkeypatch.setattr(ctranslate2.Generator, "unload_model", lambda g: unloads.append(unload(g)))
    monkeypatch.setattr(engine_module, "MAX_CACHED_TOKENS", 70)
    for name, expected in [("Oscar", 0), ("Luna", 0), ("Oscar", 0), ("Max", 1), ("Oscar", 1)]:
        assert name in engine.generate(Job(about(chat, name), 10)).text
        assert len(unloads) == expected


def test_a_short_reply_is_sent_while_its_batch_goes_on(engine, chat, monkeypatch):
    monkeypatch.setattr(engine_module, "GATHER_SECONDS", 0.5)
    prompt = chat.encode([{"role": "user", "content": "Write a long story about a dragon."}])
    long, short = Job(prompt, 12), Job(prompt, 3)
    progress = []
    short.reply.add_done_callback(lambda _: progress.append(len(long.output)))
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(engine.generate, [long, short]))
    assert [reply.output_tokens for reply in replies] == [12, 3]
    assert progress in ([2], [3])


def test_a_batch_that_fails_does_not_stop_the_next(engine, chat):
    prompt = about(chat, "Oscar")
    with pytest.raises(TypeError):
        engine.generate(Job(replace(prompt, tokens=(None,), openings=()), 8))
    assert "Oscar" in engine.generate(Job(prompt, 8)).text
