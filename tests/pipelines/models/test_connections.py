"""Connections to an endpoint: reuse, deadlines, broken replies, TLS and proxies."""

import gzip
import json
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from reflexq.pipelines.errors import Blocked, Misconfigured, TaskFault, Unavailable
from reflexq.pipelines.models import connections, sdk
from reflexq.pipelines.models.endpoint import Endpoint, TimedOut
from reflexq.testing import ScriptedEndpoint
from tests.pipelines.models.raw_endpoint import OK, REQUEST, completion, http, serving

BODY = json.dumps(completion()).encode()
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(BODY), BODY)
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture(autouse=True)
def _afresh(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    yield
    connections._tls.cache_clear()
    sdk._client.cache_clear()


@pytest.fixture
def proxying(monkeypatch):
    """Sends even loopback through a proxy, since a test's servers can be nowhere else."""
    monkeypatch.setattr(connections, "_LOOPBACK", ())
    return monkeypatch.setenv


@pytest.fixture
def tls(tmp_path):
    """A server's context. Its self-signed certificate is in `tmp_path / "own.pem"`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), True)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    (tmp_path / "own.pem").write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "own.pem")
    connections._tls.cache_clear()
    return context


def ask(server, timeout=5):
    return Endpoint(server.url, "sk-secret").complete(REQUEST, timeout).text


@pytest.mark.parametrize(
    "reply", [OK, CHUNKED + b"0\r\n\r\n", http(200, gzip.compress(BODY), GZIP)]
)
def test_plain_chunked_and_packed_replies_are_read_on_one_connection(reply):
    with serving(reply) as server:
        assert [ask(server), ask(server)] == ["ok", "ok"]
    assert len({seen.port for seen in server.seen}) == 1


def test_a_connection_that_the_server_has_closed_costs_no_failure():
    with serving(hangs_up=True) as server:
        ask(server)
        assert server.hung_up.wait(5)
        assert ask(server) == "ok"


def test_256_threads_are_in_flight_together_and_each_gets_its_own_reply():
    everyone = threading.Barrier(256, timeout=30)

    def script(request):
        everyone.wait()
        return request.model

    with ScriptedEndpoint(script) as server, ThreadPoolExecutor(256) as pool:
        models = [str(number) for number in range(512)]
        replies = pool.map(
            lambda m: Endpoint(server.url).complete(REQUEST | {"model": m}, 30), models
        )
        assert [reply.text for reply in replies] == models


@pytest.mark.parametrize("opening", [b"HTTP/1.1 200 OK\r\nSlow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_the_deadline_covers_trickling_headers_and_bodies(opening):
    def trickle(_):
        yield opening
        for _ in range(100):
            time.sleep(0.03)
            yield b" "

    with serving(trickle) as server:
        started = time.monotonic()
        with pytest.raises(TimedOut):
            ask(server, 0.2)
        assert time.monotonic() - started < 2


def test_the_deadline_covers_a_trickle_over_tls_on_a_kept_connection(tls, tmp_path, monkeypatch):
    def trickle():
        yield b"HTTP/1.1 200 OK\r\nSlow: "
        while True:
            time.sleep(0.03)
            yield b" "

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
    replies = iter([OK, trickle()])
    with serving(lambda _: next(replies), tls=tls) as server:
        ask(server)
        with pytest.raises(TimedOut):
            ask(server, 0.3)


def test_a_call_that_times_out_says_what_it_may_have_cost():
    gave_up = threading.Event()
    with serving(lambda _: gave_up.wait(5) and OK) as server, pytest.raises(TimedOut) as raised:
        Endpoint(server.url).complete(REQUEST | {"max_tokens": 9}, 0.3)
    gave_up.set()
    assert (raised.value.estimate.input_tokens, raised.value.estimate.output_tokens) == (2, 9)


def test_a_silent_connection_is_kept_alive():
    with serving() as server:
        ask(server)
        port = server.seen[0].port
        [ours] = [one for one in psutil.Process().net_connections() if one.laddr.port == port]
        with socket.fromfd(ours.fd, ours.family, ours.type) as connection:
            assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def test_a_cookie_is_not_carried_from_one_call_to_the_next():
    with serving(http(200, BODY, {"Set-Cookie": "session=first"})) as server:
        assert [ask(server), ask(server)] == ["ok", "ok"]
    assert "Cookie" not in server.seen[1].headers


def test_a_prompt_with_a_lone_surrogate_is_sent():
    with serving() as server:
        request = {"model": "m", "messages": [{"role": "user", "content": "a\ud83d"}]}
        assert Endpoint(server.url).complete(request, 5).text == "ok"


@pytest.mark.slow
def test_a_client_and_the_scripted_endpoint_do_not_import_the_sdk():
    imports = "import sys, reflexq.cli, reflexq.client, reflexq.testing"
    subprocess.run([sys.executable, "-c", f"{imports}; exit('openai' in sys.modules)"], check=True)


@pytest.mark.slow
def test_no_call_can_meet_httpx_half_imported_by_another_thread():
    imports = "import sys, reflexq.pipelines.models.sdk"
    subprocess.run([sys.executable, "-c", f"{imports}; sys.modules['httpx'].Response"], check=True)


def test_a_late_reply_is_never_taken_for_the_next_calls():
    gave_up = threading.Event()

    def reply(_):
        if len(server.seen) > 1:
            return OK
        gave_up.wait(5)
        return http(200, completion("late"))

    with serving(reply) as server:
        with pytest.raises(TimedOut):
            ask(server, 0.2)
        gave_up.set()
        assert ask(server) == "ok"


@pytest.mark.parametrize("reply", [b"", OK[:-5], CHUNKED, b"Hello\r\n", http(200, b"plain", GZIP)])
def test_a_cut_or_garbled_reply_is_left_for_the_ledger_to_retry(reply):
    with serving(reply, hangs_up=True) as server, pytest.raises(Unavailable):
        ask(server)
    assert len(server.seen) == 1


@pytest.mark.parametrize(("pack", "headers"), [(bytes, {}), (gzip.compress, GZIP)])
def test_a_huge_reply_ends_only_its_task(pack, headers):
    reply = http(200, pack(b" " * (connections.MAX_REPLY_BYTES + 9)), headers)
    with serving(reply) as server, pytest.raises(TaskFault, match="16 MB"):
        ask(server)


def test_a_redirect_is_reported_and_the_key_does_not_follow_it():
    with serving() as other, serving(http(307, b"", {"Location": other.url})) as server:
        with pytest.raises(Misconfigured, match=f"redirects to {other.url}"):
            ask(server)
        assert other.seen == []


def test_an_unknown_certificate_gets_no_key(tls):
    with serving(tls=tls) as server, pytest.raises(Blocked, match="SSL_CERT_FILE"):
        ask(server)
    assert server.seen == []


def test_an_authority_of_ones_own_can_be_trusted(tls, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
    with serving(tls=tls) as server:
        assert [ask(server), ask(server)] == ["ok", "ok"]
    assert len({seen.port for seen in server.seen}) == 1


def test_plain_http_goes_through_the_proxy_with_its_login(proxying):
    with serving() as server, serving() as proxy:
        proxying("HTTP_PROXY", f"me:p%40ss@127.0.0.1:{proxy.server_port}")
        ask(server)
    [seen] = proxy.seen
    assert seen.path == f"{server.url}/chat/completions"
    assert seen.headers["Proxy-Authorization"] == "Basic bWU6cEBzcw=="


class Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.seen.append(str(self.headers))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)


def test_tls_is_tunnelled_so_that_proxy_and_endpoint_see_only_their_own_secret(
    proxying, tls, tmp_path
):
    with serving(tls=tls) as server, serving(handler=Tunnel) as proxy:
        proxying("SSL_CERT_FILE", str(tmp_path / "own.pem"))
        proxying("HTTPS_PROXY", f"http://me:pass@127.0.0.1:{proxy.server_port}")
        assert ask(server) == "ok"
    assert ("Basic" in proxy.seen[0], "sk-secret" in proxy.seen[0]) == (True, False)
    assert "Proxy-Authorization" not in server.seen[0].headers


@pytest.mark.parametrize("is_listed", [True, False])
def test_loopback_and_no_proxy_hosts_are_called_directly(is_listed, monkeypatch):
    if is_listed:
        monkeypatch.setattr(connections, "_LOOPBACK", ())
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving() as server, serving() as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        ask(server)
    assert (len(server.seen), proxy.seen) == (1, [])


def test_a_proxy_that_cannot_be_used_is_refused_and_not_passed_by(proxying, monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    with serving() as server, serving() as proxy:
        proxying("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_port}")
        with pytest.raises(Blocked, match="pip install socksio"):
            ask(server)
    assert server.seen == []
