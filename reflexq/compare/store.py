"""Keeps what each comparison found in the ledger, for the dashboard."""

import json
from datetime import UTC, datetime
from typing import Any

from reflexq.compare.report import Report
from reflexq.pipelines.errors import InputError, ReflexqError
from reflexq.pipelines.records import Record

FORMAT = 1

_REPORTS, _BY_AGE = "reflexq:comparisons", "reflexq:comparisons:by-age"


class Finding(Record):
    format: int = FORMAT
    finished: datetime
    report: Report
    """Without each task's outcome, which its batches hold."""


def save_finding(redis: Any, report: Report) -> None:
    arms = {name: arm.replacing(outcomes={}) for name, arm in report.arms.items()}
    finding = Finding(finished=datetime.now(UTC), report=report.replacing(arms=arms))
    with redis.pipeline() as change:
        change.hset(_REPORTS, report.id, finding.model_dump_json())
        change.zadd(_BY_AGE, {report.id: finding.finished.timestamp()})
        change.execute()


def count_findings(redis: Any) -> int:
    return int(redis.zcard(_BY_AGE))


def newest_findings(redis: Any, places: range) -> list[Finding]:
    ids = redis.zrevrange(_BY_AGE, places.start, places.stop - 1) if places else []
    return [read_finding(redis, one) for one in ids]


def read_finding(redis: Any, comparison: str) -> Finding:
    stored = redis.hget(_REPORTS, comparison)
    if stored is None:
        raise InputError(f'No comparison "{comparison}" has finished.')
    fields = json.loads(stored)
    if fields["format"] != FORMAT:
        raise ReflexqError(
            f'The comparison "{comparison}" has format {fields["format"]}, and this version of '
            f"reflexq reads format {FORMAT}. Upgrade reflexq."
        )
    return Finding.model_validate(fields)
