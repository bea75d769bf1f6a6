"""One HTTP POST on a kept-alive connection, within one deadline. It follows no redirect.

It uses `http.client` because the richer clients cost several times the processor time a call.
"""

import io
import select
import socket
import ssl
import time
import zlib
from base64 import b64encode
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from reflexq.pipelines.errors import Blocked

MAX_REPLY_BYTES = 16 * 2**20

_CONNECT_SECONDS = 10
# uvicorn, and so vLLM and LiteLLM, close a connection that has been idle for 5 s.
_IDLE_SECONDS = 4
_LONGEST_SOCKET_WAIT = 10**6
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Oversized(Exception):
    """The reply, once unpacked, has more than `MAX_REPLY_BYTES`."""


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """By their names in lower case."""
    body: bytes


class Connections:
    """Those to one URL. Any number of threads may share them."""

    def __init__(self, url: str) -> None:
        self._idle: deque[tuple[HTTPConnection, float]] = deque()
        self._url = urlsplit(url)
        self._is_tls = self._url.scheme == "https"
        self._proxy = _proxy_for(self._url)
        self._target = quote(self._url.path, safe="/%:@!$&'()*+,;=")
        self._headers = {"accept-encoding": "gzip"}
        if self._proxy and not self._is_tls:
            self._target = f"http://{self._url.netloc}{self._target}"
            self._headers |= _login(self._proxy)

    def __del__(self) -> None:
        for connection, _ in self._idle:
            connection.close()

    def post(self, body: bytes, headers: Mapping[str, str], deadline: float) -> Response:
        """`deadline` is by `time.monotonic`. A request is never sent twice: it may be billed."""
        connection = self._kept() or self._new()
        connection.response_class = partial(_TimedResponse, deadline)  # type: ignore[assignment]
        try:
            if connection.sock is None:
                _connect(connection, deadline)
            connection.sock.settimeout(_left(deadline))
            # A server may answer, as with 413, and hang up before it has read the whole request.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                connection.request("POST", self._target, body, {**headers, **self._headers})
            response = _read(connection.getresponse())
        except BaseException:
            connection.close()
            raise
        if connection.sock:
            self._idle.append((connection, time.monotonic()))
        return response

    def _kept(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS and _is_quiet(connection.sock):
                    return connection
                connection.close()
        return None

    def _new(self) -> HTTPConnection:
        address = (self._url.hostname or "", self._url.port or (443 if self._is_tls else 80))
        first = (self._proxy.hostname or "", self._proxy.port or 80) if self._proxy else address
        if not self._is_tls:
            return HTTPConnection(*first)
        connection = HTTPSConnection(*first, context=_tls())
        if self._proxy:
            connection.set_tunnel(*address, headers=_login(self._proxy))
        return connection


class _TimedResponse(HTTPResponse):
    def __init__(self, deadline: float, sock: socket.socket, *args: Any, **keywords: Any) -> None:
        super().__init__(sock, *args, **keywords)
        self.fp = io.BufferedReader(_TimedReader(self.fp.detach(), sock, deadline), 2**16)


class _TimedReader(io.RawIOBase):
    """A socket's timeout restarts with every byte, so alone it never ends a trickling reply."""

    def __init__(self, raw: io.RawIOBase, sock: socket.socket, deadline: float) -> None:
        self._raw, self._sock, self._deadline = raw, sock, deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._sock.settimeout(_left(self._deadline))
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return min(left, _LONGEST_SOCKET_WAIT)


def _connect(connection: HTTPConnection, deadline: float) -> None:
    connection.timeout = min(_left(deadline), _CONNECT_SECONDS)
    try:
        connection.connect()
    except TimeoutError:
        raise ConnectionError(f"no connection within {connection.timeout:.2g} s") from None


def _is_quiet(sock: socket.socket) -> bool:
    """An idle connection has something to read only if the server has closed it."""
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return not poll.poll(0)


def _read(response: HTTPResponse) -> Response:
    with response:
        body = response.read(MAX_REPLY_BYTES + 1)
    headers = {name.lower(): value for name, value in response.headers.raw_items()}
    if len(body) > MAX_REPLY_BYTES:
        raise Oversized
    if response.length:
        raise IncompleteRead(body, response.length)
    is_packed = headers.get("content-encoding", "").lower() == "gzip"
    return Response(response.status, headers, _unpacked(body) if is_packed else body)


def _unpacked(body: bytes) -> bytes:
    try:
        body = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, MAX_REPLY_BYTES + 1)
    except zlib.error as error:
        raise OSError(f"its reply is not the gzip that it claims to be ({error})") from None
    if len(body) > MAX_REPLY_BYTES:
        raise Oversized
    return body


@cache
def _tls() -> ssl.SSLContext:
    """Trusts the system's authorities, or those of SSL_CERT_FILE or SSL_CERT_DIR."""
    import httpx2

    return httpx2.create_ssl_context()


def _proxy_for(url: SplitResult) -> SplitResult | None:
    proxies = getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or url.hostname in _LOOPBACK or proxy_bypass(url.netloc):
        return None
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    if proxy.scheme != "http":
        raise Blocked(
            f"The proxy for {url.hostname} is {proxy.scheme}://, and only http:// proxies work. "
            f"Set {url.scheme.upper()}_PROXY to one, or add the host to NO_PROXY."
        )
    return proxy


def _login(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {b64encode(login.encode()).decode()}"}
