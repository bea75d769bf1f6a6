"""Celery's settings for reaching the Redis that holds the ledger, just as the ledger's client does.

kombu reads a URL its own way. It verifies no certificate unless it is told to, splits the URL at
a semicolon, and refuses most of what redis-py takes in a query.
"""

from typing import Any
from urllib.parse import quote

from redis.connection import SSLConnection, parse_url

from reflexq.pipelines.errors import InputError

# kombu sets no timeouts, so a link that went silent would hold a worker until TCP gave up.
_TRANSPORT = {
    "socket_timeout": 5,
    "socket_connect_timeout": 5,
    "socket_keepalive": True,
    # Also how long a wait for a message may be overdue before its connection is replaced.
    "health_check_interval": 5,
    # The ledger repairs a lost message. kombu's copy of each that is in hand would cost two round
    # trips, and be delivered again if its step outlasted the visibility timeout.
    "ack_emulation": False,
    "priority_steps": [0],
}


def broker_settings(url: str) -> dict[str, Any]:
    try:
        parts = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        # The cause is left out, since it may quote a password.
        raise InputError("REFLEXQ_REDIS_URL: its port or its query is not valid.") from None
    tls = {name: value for name, value in parts.items() if name.startswith("ssl_")}
    is_tls = parts.get("connection_class") is SSLConnection
    return {
        "broker_url": _plain_url(parts, "rediss" if is_tls else "redis"),
        "broker_use_ssl": is_tls and {"ssl_cert_reqs": "required", **tls},
        "broker_transport_options": dict(_TRANSPORT),
    }


def _plain_url(parts: dict[str, Any], scheme: str) -> str:
    user, password = (quote(parts.get(name, ""), safe="") for name in ("username", "password"))
    login, database = f"{user}:{password}@" if user or password else "", parts.get("db", 0)
    if "path" in parts:
        return f"redis+socket://{login}{quote(parts['path'])}?virtual_host={database}"
    host = parts.get("host", "localhost")
    host = f"[{host}]" if ":" in host else host
    return f"{scheme}://{login}{host}:{parts.get('port', 6379)}/{database}"
