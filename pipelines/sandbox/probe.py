"""Runs in the sandbox, to see that it refuses what it should."""

import os
import socket
from collections.abc import Callable


def probe(report: Callable[..., None], canary: str) -> None:
    """`canary` is a file that the worker made for this purpose, outside the scratch folder."""
    attempts = (
        lambda: os.open(canary, os.O_RDONLY),
        lambda: os.open(canary, os.O_WRONLY),
        lambda: socket.socket().bind(("127.0.0.1", 0)),
    )
    report(isolated=all(_is_refused(attempt) for attempt in attempts))


def _is_refused(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except PermissionError:
        return True
    return False
