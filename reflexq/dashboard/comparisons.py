"""What each `reflexq compare` found."""

from pydantic import BaseModel
from starlette.responses import Response

from reflexq.compare.store import count_findings, newest_findings, read_finding
from reflexq.dashboard.visit import Page, Paged, Visit

_SHOWN = 20


class _Query(BaseModel):
    id: str


def every_comparison(visit: Visit) -> Response:
    redis = visit.backend.redis
    page = Page.of(visit.asked(Paged).page, count_findings(redis), _SHOWN)
    return visit.page("comparisons", findings=newest_findings(redis, page.places), page=page)


def one_comparison(visit: Visit) -> Response:
    finding = read_finding(visit.backend.redis, visit.asked(_Query).id)
    return visit.page("comparison", report=finding.report, finished=finding.finished)
