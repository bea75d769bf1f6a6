"""A batch as one HTML file, which needs no server and runs no script."""

import base64
import hashlib
from datetime import UTC, datetime
from itertools import chain, islice, zip_longest
from pathlib import Path

from reflexq.backend import Backend
from reflexq.dashboard.rendering import render, style_sheet
from reflexq.dashboard.stories import Story
from reflexq.dashboard.summary import Summary
from reflexq.files.jsonl import check_writable, write_bytes
from reflexq.workers.ledger.admission.order import stride

_LONGEST_TEXT = 10_000


def write_report(backend: Backend, batch: str, path: Path, most_stories: int) -> tuple[int, int]:
    """Returns how many tasks' stories it told, and how many tasks there are."""
    check_writable(path, "report")
    summary = Summary.read(backend, batch)
    rows = _chosen(summary, most_stories)
    digest = hashlib.sha256(style_sheet().encode()).digest()
    page = render(
        "report",
        **summary._asdict(),
        stories=[Story.read(backend, batch, row) for row in rows],
        longest=_LONGEST_TEXT,
        written=datetime.now(UTC),
        style=style_sheet(),
        style_hash=base64.b64encode(digest).decode(),
    )
    write_bytes(path, [page.encode()])
    return len(rows), summary.status.total


def _chosen(summary: Summary, most: int) -> list[int]:
    """A sample of tasks, in input order, with an equal share for each kind of outcome."""
    overview, total = summary.overview, summary.status.total
    if total <= most:
        return list(range(total))
    first_try = overview.rows("passed", trial=1)
    later = sorted(set(overview.rows("passed")).difference(first_try))
    unpassed = (overview.rows("failed"), overview.rows("error"), overview.rows("waiting"))
    doubtful = overview.rows("doubtful")
    trusted = sorted(set(overview.rows("answered")).difference(doubtful))
    ended = [*unpassed, doubtful, later, first_try, trusted]
    in_turn = chain.from_iterable(zip_longest(*map(_spread, ended)))
    unended = chain(overview.rows("pending"), overview.rows("cancelled"))
    return sorted(islice((row for row in chain(in_turn, unended) if row is not None), most))


def _spread(rows: list[int]) -> list[int]:
    step = stride(len(rows)) if rows else 1
    return [rows[place * step % len(rows)] for place in range(len(rows))]
