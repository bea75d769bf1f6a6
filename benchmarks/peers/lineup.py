"""Who runs, and in which rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Contender(NamedTuple):
    label: str
    entry: str
    """A context manager in this package, which takes the endpoint's URL and a folder."""
    arguments: Mapping[str, Any] = {}
    calls: int = 3
    """For each task."""
    recalls: bool = False
    workers: int = 1


class Row(NamedTuple):
    title: str
    contenders: tuple[str, ...]
    baseline: str
    tasks: int
    """For each worker, as are the slots."""
    slots: int | None = None
    """None where each contender runs at whichever concurrency suits it best."""
    latency: float = 0
    is_banking: bool = False
    """Its tasks are Banking77's messages, and each passes at once."""


CONTENDERS = {
    "reflexq": Contender("reflexq", "ours:contender", {"memory": "own"}),
    "flower": Contender("reflexq, with Flower running", "ours:under_flower"),
    "shared": Contender(
        "reflexq, `contrast=False`", "ours:contender", {"contrast": False}, recalls=True
    ),
    # By default, a pass after a failure buys one more lesson.
    "contrast": Contender("reflexq, four calls a task", "ours:contender", calls=4, recalls=True),
    "default": Contender("reflexq", "ours:contender", {"strategy": "auto"}, recalls=True),
    "langgraph": Contender("LangGraph, SQLite checkpoints", "langgraph_sqlite:contender"),
    "langgraph-chroma": Contender(
        "LangGraph, checkpoints and Chroma", "langgraph_chroma:contender", recalls=True
    ),
    "langgraph-torch": Contender(
        "The same, embedding in torch",
        "langgraph_chroma:contender",
        {"in_torch": True},
        recalls=True,
    ),
    "dspy": Contender("dspy `Refine`", "dspy_refine:contender"),
    "inspect": Contender("inspect_ai", "inspect_eval:contender"),
    "celery": Contender("Celery chains", "celery_chains:contender"),
    "asyncio": Contender("asyncio loop", "asyncio_loop:contender"),
    **{
        f"workers-{count}": Contender(label, "ours:on_workers", {"workers": count}, workers=count)
        for count, label in ((1, "1 worker"), (2, "2 workers"), (4, "4 workers"))
    },
}

_PEERS = ("langgraph", "dspy", "inspect", "celery", "asyncio")
_SHARING = ("shared", "langgraph-chroma")
_DEFAULT = ("default", "langgraph-chroma")
_WORKERS = ("workers-1", "workers-2", "workers-4")

ROWS = {
    "own": Row("No latency, own memory", ("reflexq", "flower", *_PEERS), "langgraph", 900),
    "shared": Row(
        "No latency, shared memory",
        ("contrast", *_SHARING, "langgraph-torch"),
        "langgraph-chroma",
        360,
    ),
    "slots-own": Row("1 s a call, own memory", ("reflexq", *_PEERS), "langgraph", 1536, 256, 1),
    "slots-shared": Row("1 s a call, shared memory", _SHARING, "langgraph-chroma", 448, 64, 1),
    **{
        f"banking-{slots}": Row(
            f"1 s a call, Banking77, {slots} slots",
            _DEFAULT,
            "langgraph-chroma",
            3000,
            slots,
            1,
            True,
        )
        for slots in (64, 256)
    },
    "workers": Row("1 s a call, 32 slots a worker", _WORKERS, "workers-1", 160, 32, 1),
}
