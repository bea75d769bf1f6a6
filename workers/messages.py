"""Celery's messages (protocol 2), as kombu stores them in Redis.

Celery's own route from a signature to Redis costs more than the rest of a step does. These are the
same messages, and a test holds them to what Celery would send.
"""

import json
import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

Link = Mapping[str, Any]
"""A Celery signature."""


def link(name: str, args: Sequence[object]) -> Link:
    return {"task": name, "args": list(args), "kwargs": {}, "options": {}, "immutable": True}


def task_message(
    name: str,
    args: Sequence[object],
    chain: Sequence[Link] | None,
    parent_id: str | None = None,
    root_id: str | None = None,
) -> str:
    """For the queue called `name`. A chain has its next link last."""
    own_id = _unique()
    headers = {"lang": "py", "task": name, "id": own_id}
    headers_of_chain = {"root_id": root_id or own_id, "parent_id": parent_id}
    return envelope([args, {}, {"chain": chain or None}], headers | headers_of_chain, "", name)


def envelope(body: object, headers: Mapping[str, object], exchange: str, routing_key: str) -> str:
    properties = {
        "delivery_info": {"exchange": exchange, "routing_key": routing_key},
        "delivery_tag": _unique(),
        "body_encoding": "base64",
    }
    return json.dumps(
        {
            "body": b64encode(json.dumps(body).encode()).decode(),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": headers,
            "properties": properties,
        }
    )


def _unique() -> str:
    return os.urandom(16).hex()
