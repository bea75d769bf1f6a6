"""Against a stand-in that cuts prompts in each of the ways that Ollama does."""

import json
import re
from contextlib import contextmanager

import pytest

from reflexq.pipelines.errors import TooLong
from reflexq.pipelines.models.endpoint import Endpoint
from tests.pipelines.models.raw_endpoint import _Handler, completion, http, serving
from tests.support import LESSON

WINDOW = 512
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 50_000}}


def tokens(messages):
    parts = [part for one in messages for part in as_parts(one["content"])]
    return 4 * len(messages) + sum(len(re.findall(r"\w+|\S", p.get("text", ""))) for p in parts)


def as_parts(content):
    return content if isinstance(content, list) else [{"text": content}]


def counted(read, fingerprint=None, **usage):
    usage = {"prompt_tokens": read, "completion_tokens": 1, **usage}
    return http(200, completion("42", usage=usage) | {"system_fingerprint": fingerprint})


class _WithPs(_Handler):
    def do_GET(self):
        models = [{"name": "m:latest", "model": "m:latest", "context_length": WINDOW}]
        self.wfile.write(http(200, {"models": models}) if self.path == "/api/ps" else http(404, {}))


@contextmanager
def ollama(cut_to=WINDOW, is_hidden=False):
    """It drops the oldest messages, then cuts what is left. A gateway may hide what it is."""

    def reply(body):
        kept = list(body["messages"])
        while tokens(kept) > WINDOW and (old := [m for m in kept[:-1] if m["role"] != "system"]):
            kept.remove(old[0])
        server.billed.append(read := cut_to if tokens(kept) > WINDOW else tokens(kept))
        return counted(read, None if is_hidden else "fp_ollama")

    with serving(reply, handler=_Handler if is_hidden else _WithPs) as server:
        server.billed = []
        yield server


def ask(server, *contents, kind="gateway"):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": role, "content": one} for role, one in zip(roles, contents, strict=False)]
    return Endpoint(server.url, kind=kind).complete({"model": "m", "messages": messages}, 10)


def is_cut(reply):
    return isinstance(getattr(reply, "fault", None), TooLong)


@pytest.mark.parametrize("cut_to", [WINDOW, WINDOW - 1, WINDOW // 2 + 2])
@pytest.mark.parametrize("words", [WINDOW, 2000])
def test_a_prompt_that_ollama_cuts_gives_no_answer(cut_to, words):
    with ollama(cut_to) as server:
        reply = ask(server, "go " * words)
    assert (is_cut(reply), reply.text, reply.input_tokens) == (True, "", cut_to)


def test_a_chat_that_loses_only_its_first_short_turn_is_cut_too():
    with ollama() as server:
        assert is_cut(ask(server, "go " * 20, "ok", "go " * 490))


def test_a_cut_is_noticed_behind_a_gateway_that_hides_ollama():
    with ollama(is_hidden=True) as server:
        assert is_cut(ask(server, "go " * 2000))
        assert is_cut(ask(server, "long " * 520))
        assert not is_cut(ask(server, "go " * 400))


@pytest.mark.parametrize("words", [1, 100, 254, 400, 500, 505])
@pytest.mark.parametrize("word", ["go ", "多少钱 ", "internationalisation "])
def test_a_prompt_that_ollama_reads_whole_is_answered(word, words):
    with ollama(WINDOW // 2 + 2) as server:
        assert ask(server, word * words).text == "42"
    assert len(server.seen) == 1 or words > 1


@pytest.mark.parametrize(
    ("content", "reply"),
    [
        ("go " * 5000, counted(10)),
        ("go " * 5000, counted(300, prompt_tokens_details={"cached_tokens": 4800})),
        ("go " * 5000, http(200, completion("42"))),
        ("这件商品多少钱。" * 1000, counted(4000)),
        ("Сколько стоит этот товар? " * 500, counted(3000)),
        ([{"type": "text", "text": "What is it?"}, *[IMAGE] * 5], counted(430)),
    ],
    ids=["small count", "cache", "no count", "Chinese", "Russian", "images"],
)
def test_other_endpoints_raise_no_alarm_and_are_not_probed(content, reply):
    with serving(reply) as server:
        assert (ask(server, content).text, len(server.seen)) == ("42", 1)


def test_an_endpoint_that_always_gives_one_count_is_probed_only_once():
    with serving(counted(1024)) as server:
        assert [ask(server, "go " * 5000).text for _ in range(3)] == ["42"] * 3
        assert len(server.seen) == 5
        assert ask(server, "go " * 5000, kind="openai").text == "42"


@pytest.mark.parametrize("status", [402, 429, 500])
def test_a_paid_reply_whose_count_shows_no_cut_is_kept_if_its_probe_fails(status):
    def reply(body):
        return http(status, {}) if body.get("max_tokens") == 1 else counted(3004, "fp_ollama")

    with serving(reply) as server:
        kept = ask(server, "go " * 3000)
    assert (kept.text, kept.fault, len(server.seen)) == ("42", None, 2)


def test_a_reply_whose_count_looks_cut_is_not_trusted_if_its_probe_fails():
    def reply(body):
        return http(500, {}) if body.get("max_tokens") == 1 else counted(2050, "fp_ollama")

    with serving(reply) as server:
        unsure = ask(server, "go " * 5000)
    assert (unsure.text, unsure.input_tokens, "500" in str(unsure.fault)) == ("", 2050, True)


def test_a_cut_prompt_is_paid_for_and_neither_graded_nor_learnt_from(client, name):
    tasks = [{"prompt": "go " * size, "expected": 42} for size in (2000, 10, 495)]
    (memory := client.memory(name)).add(LESSON, tasks[2]["prompt"])
    how = {"namespace": name, "memory": "flat", "withhold": False}
    with ollama(WINDOW // 2 + 2) as server:
        prices = {"m": {"input": 1000, "output": 0}}
        batch = client.submit(tasks, model="m", base_url=server.url, prices=prices, **how)
        usage = batch.wait().usage
    long, short, shed = batch.results()
    assert (long.status, long.trials, short.status, shed.status) == (
        "error",
        [],
        "passed",
        "passed",
    )
    assert "OLLAMA_CONTEXT_LENGTH" in long.error
    assert (shed.trials[0].lessons, usage.calls) == ([], len(server.seen))
    assert usage.input_tokens == sum(server.billed) == round(usage.cost * 1000)
    assert "go " * 600 not in json.dumps(
        [one.model_dump() for one in memory.lessons(examples=True)]
    )


def test_nothing_is_learnt_from_a_cut_prompt_outside_a_batch(client, name):
    with ollama() as server, pytest.raises(TooLong, match="cut the prompt"):
        client.memory(name).learn("go " * 900, "1", passed=False, model="m", base_url=server.url)
