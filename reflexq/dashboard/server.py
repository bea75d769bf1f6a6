"""Serves the dashboard from a thread, for the length of a `with` block."""

import socket
import threading
from typing import Self

import uvicorn

from reflexq.backend import Backend
from reflexq.dashboard.access import EVERYWHERE, Access
from reflexq.dashboard.app import Site
from reflexq.pipelines.errors import Blocked
from reflexq.stack.services import dashboard_token, prepare_home

_GRACE_SECONDS = 2


class Dashboard:
    def __init__(self, backend: Backend, address: str | None = None, port: int | None = None):
        settings = backend.settings
        prepare_home(settings)
        address = address or settings.dashboard_address
        self.token = dashboard_token(settings)
        self._socket = _listen(address, settings.dashboard_port if port is None else port)
        port = self._socket.getsockname()[1]
        host = "localhost" if address in EVERYWHERE else address
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        site = Site(backend, Access(self.token, address, settings.dashboard_hosts))
        config = uvicorn.Config(
            site.app,
            log_config=None,
            # The first request has the token in its URL.
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._socket],), daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def wait(self) -> None:
        while self._thread.is_alive():
            self._thread.join(1)
        raise Blocked("The dashboard's server has stopped.")

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join(2 * _GRACE_SECONDS)
        self._socket.close()


def _listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Blocked(
            f"The dashboard cannot listen on {address}, port {port}: {cause}. "
            "Set REFLEXQ_DASHBOARD_ADDRESS or REFLEXQ_DASHBOARD_PORT."
        ) from None
    # Connections inherit this. Without it, each page's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
