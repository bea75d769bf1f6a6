"""The schedules, each with its latest firings."""

from contextlib import suppress
from typing import Literal

from pydantic import BaseModel
from starlette.responses import Response

from reflexq.dashboard.visit import Page, Paged, Visit
from reflexq.pipelines.errors import InputError
from reflexq.schedules.handles import Schedules
from reflexq.schedules.store import Store

_SCHEDULES = 10
_FIRINGS = 5


class _Action(BaseModel):
    name: str
    action: Literal["pause", "resume", "run"]


def every_schedule(visit: Visit) -> Response:
    schedules, rows = Schedules(visit.backend).list(), []
    page = Page.of(visit.asked(Paged).page, len(schedules), _SCHEDULES)
    for schedule in schedules[page.slice]:
        with suppress(InputError):  # It has just been deleted.
            rows.append((schedule.status(), schedule.history()[:_FIRINGS]))
    has_beat = Store(visit.backend.redis).has_beat()
    return visit.page("schedules", rows=rows, page=page, has_beat=has_beat)


def steer(visit: Visit) -> Response:
    asked = visit.asked(_Action)
    schedule = Schedules(visit.backend).get(asked.name)
    {"pause": schedule.pause, "resume": schedule.resume, "run": schedule.run_now}[asked.action]()
    return visit.back("/schedules")
