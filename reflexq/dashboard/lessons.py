"""A namespace's lessons: to browse, to search and to curate."""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel
from starlette.responses import Response

from reflexq.compare.plan import NAMESPACE_PREFIX
from reflexq.dashboard.rendering import link
from reflexq.dashboard.visit import Page, Paged, Visit, redirect
from reflexq.memory.lesson import Lesson, lesson_id
from reflexq.memory.store.keys import Category
from reflexq.memory.store.lessons import LessonStore, namespaces
from reflexq.namespace import Memory

_SHOWN = 20
_MOST_SOURCES = 20
# Effects and states follow from the evidence, so ranking by them means reading every lesson.
_MOST_RANKED = 1000
_ORDERS: dict[str, Callable[[Lesson], tuple[float, ...]]] = {
    "helpful": lambda one: (
        one.state != "retired",
        one.effect.gain if one.effect and not one.effect.low <= 0 <= one.effect.high else 0,
        one.evidence.fixes,
        one.evidence.passed,
    ),
    "used": lambda one: (one.evidence.shown,),
}


class _Filter(Paged):
    namespace: str | None = None
    q: str = ""
    view: Literal["helpful", "used", "newest", "pinned", "retired", "examples"] = "helpful"


class _Wanted(BaseModel):
    namespace: str
    id: str


class _Change(_Wanted):
    action: Literal["pin", "retire", "restore", "edit"]
    text: str = ""


def every_lesson(visit: Visit) -> Response:
    asked, known = visit.asked(_Filter), namespaces(visit.backend.redis)
    memory = Memory(visit.backend, asked.namespace or _likeliest(visit, known))
    store = LessonStore(visit.backend.redis, memory.namespace)
    if (
        "view" not in asked.model_fields_set
        and store.size("examples")
        and not store.size("lessons")
    ):
        asked.view = "examples"
    if asked.q.strip():
        lessons = [match.lesson for match in memory.search(asked.q, _SHOWN)]
        page = Page.of(1, len(lessons), _SHOWN)
    elif asked.view in ("newest", "examples"):
        category: Category = "examples" if asked.view == "examples" else "lessons"
        page = Page.of(asked.page, store.size(category), _SHOWN)
        lessons = list(store.get(store.ids_by_age(category, page.places)).values())
    else:
        ranked = _ranked(store, asked.view)
        page = Page.of(asked.page, len(ranked), _SHOWN)
        lessons = ranked[page.slice]
    return visit.page(
        "lessons",
        rows=[(lesson, store.some_sources(lesson.id, 1)) for lesson in lessons],
        namespace=memory.namespace,
        namespaces=sorted({*known, memory.namespace}),
        scope=memory.scope,
        size=store.size("lessons"),
        examples=store.size("examples"),
        most_ranked=_MOST_RANKED,
        asked=asked,
        page=page,
    )


def one_lesson(visit: Visit) -> Response:
    wanted = visit.asked(_Wanted)
    lesson = Memory(visit.backend, wanted.namespace).get(wanted.id)
    store = LessonStore(visit.backend.redis, wanted.namespace)
    sources = store.some_sources(lesson.id, _MOST_SOURCES + 1)
    worded = {lesson_id(source.wording) for source in sources if source.wording}
    return visit.page(
        "lesson",
        lesson=lesson,
        namespace=wanted.namespace,
        sources=sources[:_MOST_SOURCES],
        has_more=len(sources) > _MOST_SOURCES,
        parents=list(store.get(lesson.parents).values()),
        originals=list(store.get(sorted(worded - {lesson.id})).values()),
    )


def curate(visit: Visit) -> Response:
    change = visit.asked(_Change)
    memory = Memory(visit.backend, change.namespace)
    if change.action == "edit":
        edited = memory.edit(change.id, change.text)
        return redirect(link("/lesson", namespace=change.namespace, id=edited.id))
    actions = {"pin": memory.pin, "retire": memory.retire, "restore": memory.restore}
    actions[change.action](change.id)
    return visit.back(link("/lesson", namespace=change.namespace, id=change.id))


def _likeliest(visit: Visit, known: list[str]) -> str:
    """This project's, or else that of the latest batch that was not part of a comparison."""
    ledger, ours = visit.backend.ledger, Memory(visit.backend).namespace
    latest = [ledger.options(batch).namespace for batch in ledger.newest(1)]
    own = [name for name in known if not name.startswith(NAMESPACE_PREFIX)]
    return next((name for name in (ours, *latest, *own) if name in own), ours)


def _ranked(store: LessonStore, view: str) -> list[Lesson]:
    newest = [] if view == "pinned" else store.ids_by_age("lessons", range(_MOST_RANKED))
    lessons = store.get([*newest, *store.pinned()]).values()
    if view in _ORDERS:
        return sorted(lessons, key=_ORDERS[view], reverse=True)
    return [lesson for lesson in lessons if lesson.state == view]
