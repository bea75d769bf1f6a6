import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx
import openai
import pytest

from reflexq.local_model.chat_server import MAX_BODY_BYTES
from reflexq.testing import Failure, ScriptedEndpoint

HELLO = [{"role": "user", "content": "Hello"}]


def sdk(endpoint, key="any"):
    return openai.OpenAI(base_url=endpoint.url, api_key=key, max_retries=0)


def ask(client, messages=HELLO, **fields):
    return client.chat.completions.create(model="m", messages=messages, **fields)


def test_the_openai_sdk_gets_the_scripts_reply_and_its_usage():
    with ScriptedEndpoint(lambda request: f"{request.text}, 世界!") as endpoint:
        completion = ask(sdk(endpoint))
    assert completion.choices[0].message.content == "Hello, 世界!"
    assert completion.choices[0].finish_reason == "stop"
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (2, 3)


def test_requests_are_recorded_whole_and_in_order():
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Why?"}]},
    ]
    with ScriptedEndpoint("ok") as endpoint:
        ask(sdk(endpoint))
        ask(sdk(endpoint, "secret"), messages, temperature=0.5)
    first, second = endpoint.requests
    assert (first.text, second.text) == ("Hello", "Be brief.\n\nWhy?")
    assert (second.model, second.messages, second.api_key) == ("m", messages, "secret")
    assert second.body["temperature"] == 0.5
    assert "secret" not in repr(second)


def test_a_failure_reaches_the_sdk_as_its_own_kind_of_error():
    failure = Failure(429, "Slow down.", code="rate_limit_exceeded", retry_after=1.5)
    with (
        ScriptedEndpoint(lambda _: failure) as endpoint,
        pytest.raises(openai.RateLimitError, match="Slow down") as raised,
    ):
        ask(sdk(endpoint))
    assert raised.value.code == "rate_limit_exceeded"
    assert raised.value.response.headers["Retry-After"] == "1.5"


def test_another_key_is_refused_and_still_recorded():
    with ScriptedEndpoint("ok", api_key="right") as endpoint:
        with pytest.raises(openai.AuthenticationError):
            ask(sdk(endpoint, "wrong"))
        with pytest.raises(openai.AuthenticationError):
            sdk(endpoint, "wrong").models.list()
        assert ask(sdk(endpoint, "right")).choices[0].message.content == "ok"
        assert [model.id for model in sdk(endpoint, "right").models.list()] == ["scripted"]
    assert [request.api_key for request in endpoint.requests] == ["wrong", "right"]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (lambda _: 1 / 0, ZeroDivisionError),
        (lambda _: None, TypeError),
        (lambda _: pytest.fail("unexpected call"), pytest.fail.Exception),
    ],
)
def test_a_fault_in_the_script_is_answered_500_and_raised_when_the_block_ends(script, error):
    with (
        pytest.raises(error),
        ScriptedEndpoint(script) as endpoint,
        pytest.raises(openai.InternalServerError),
    ):
        ask(sdk(endpoint))


def test_three_hundred_requests_can_be_in_flight_at_once():
    everyone = threading.Barrier(300, timeout=60)

    def script(_):
        everyone.wait()
        return "ok"

    def status(_):
        with closing(HTTPConnection(urlsplit(endpoint.url).netloc, timeout=60)) as connection:
            connection.request("POST", "/v1/chat/completions", json.dumps({"messages": HELLO}))
            return connection.getresponse().status

    with ScriptedEndpoint(script) as endpoint, ThreadPoolExecutor(300) as pool:
        assert list(pool.map(status, range(300))) == [200] * 300
    assert endpoint.peak_in_flight == 300


def test_one_connection_serves_requests_in_turn_without_counting_them_as_concurrent():
    with ScriptedEndpoint("ok") as endpoint:
        connection = HTTPConnection(urlsplit(endpoint.url).netloc)
        sockets = set()
        for _ in range(3):
            connection.request("POST", "/v1/chat/completions", '{"messages": [{"role": "user"}]}')
            assert b'"ok"' in connection.getresponse().read()
            sockets.add(connection.sock)
        connection.close()
    assert len(sockets - {None}) == 1
    assert endpoint.peak_in_flight == 1


def test_an_ended_endpoint_is_down_for_open_connections_and_its_port_can_be_used_again():
    with ScriptedEndpoint("before") as endpoint:
        client = sdk(endpoint)
        ask(client)
    with pytest.raises(openai.APIConnectionError):
        ask(client)
    with ScriptedEndpoint("after", port=urlsplit(endpoint.url).port):
        assert ask(client).choices[0].message.content == "after"


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("chat/completions", "{", 400, "not JSON"),
        ("chat/completions", "[]", 400, "messages"),
        ("chat/completions", '{"messages": ["Hello"]}', 400, "messages"),
        ("chat/completions", '{"messages": [{"role": "user"}], "stream": true}', 400, "stream"),
        ("completions", "{}", 404, "/v1/chat/completions"),
    ],
)
def test_a_bad_request_is_explained_and_never_reaches_the_script(route, body, status, words):
    with ScriptedEndpoint("ok") as endpoint:
        response = httpx.post(f"{endpoint.url}/{route}", content=body)
    assert response.status_code == status
    assert words in response.json()["error"]["message"]
    assert endpoint.requests == []


def test_an_oversized_body_is_refused_unread():
    with ScriptedEndpoint("ok") as endpoint:
        connection = HTTPConnection(urlsplit(endpoint.url).netloc)
        headers = {"Content-Length": str(MAX_BODY_BYTES + 1)}
        connection.request("POST", "/v1/chat/completions", headers=headers)
        assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    ("sent", "opening"),
    [
        (b"Hello\r\n\r\n", b"HTTP/1.1 400"),
        (b"GET /v1/models HTTP/1.0\r\n\r\n", b"HTTP/1.1 200"),
        (b"GET /v1/models HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n", b"HTTP/1.1 200"),
        (
            b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
            b"Expect: 100-continue\r\nContent-Length: 1\r\n\r\nx",
            b"HTTP/1.1 100",
        ),
    ],
)
def test_a_connection_that_can_carry_no_more_is_answered_and_closed(sent, opening):
    with ScriptedEndpoint("ok") as endpoint:
        address = ("127.0.0.1", urlsplit(endpoint.url).port)
        with socket.create_connection(address, timeout=5) as connection:
            connection.sendall(sent)
            assert connection.makefile("rb").read().startswith(opening)


def test_a_client_that_hangs_up_leaves_no_traceback(capfd):
    arrived, hung_up = threading.Event(), threading.Event()
    handlers = []

    def script(_):
        handlers.append(threading.current_thread())
        arrived.set()
        hung_up.wait()
        return "x" * 10_000_000

    with ScriptedEndpoint(script) as endpoint:
        connection = HTTPConnection(urlsplit(endpoint.url).netloc)
        connection.request("POST", "/v1/chat/completions", '{"messages": [{"role": "user"}]}')
        arrived.wait()
        connection.sock.shutdown(socket.SHUT_RDWR)
        connection.close()
        hung_up.set()
        handlers[0].join()
    assert capfd.readouterr().err == ""


def test_the_block_ends_while_a_script_is_blocked_and_its_caller_is_cut_off(caplog):
    arrived, released = threading.Event(), threading.Event()
    handlers = []

    def script(_):
        handlers.append(threading.current_thread())
        arrived.set()
        released.wait()
        return "late"

    with ScriptedEndpoint(script) as endpoint:
        connection = HTTPConnection(urlsplit(endpoint.url).netloc, timeout=30)
        connection.request("POST", "/v1/chat/completions", '{"messages": [{"role": "user"}]}')
        arrived.wait()
    with pytest.raises(ConnectionError):
        connection.getresponse()
    released.set()
    handlers[0].join()
    assert caplog.text == ""


def test_a_body_may_be_sent_in_chunks():
    with ScriptedEndpoint("ok") as endpoint:
        chunks = iter([b'{"messages": ', b'[{"role": "user"}]}'])
        assert httpx.post(f"{endpoint.url}/chat/completions", content=chunks).status_code == 200


def test_importing_it_loads_nothing_heavy():
    code = "import sys, reflexq.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"celery", "chromadb", "openai", "pydantic", "torch"} & set(loaded)
