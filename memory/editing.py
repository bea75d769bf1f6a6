"""A person's rewording of a lesson. Nothing that was learnt is lost by it."""

from reflexq.memory.lesson import Lesson, digest, lesson_id
from reflexq.memory.store import LessonStore


def reword(store: LessonStore, old: Lesson, text: str) -> Lesson | None:
    """Returns the lesson that takes the old one's place, or None if there is no room for it.

    Evidence is about a point, so another point starts without any, and the old one is retired.
    Either way each source keeps the wording that it gave.
    """
    if text == old.text:
        return old
    sources = [one.replacing(wording=one.wording or old.text) for one in store.sources(old.id)]
    new = Lesson(id=lesson_id(text), kind=old.kind, text=text, parents=old.parents)
    if new.id == old.id:
        kept = {f"source:{digest(s.task)}": s.model_dump_json(exclude_none=True) for s in sources}
        store.redis.hset(store.key(old.id), mapping={"text": text, **kept})
        return old.replacing(text=text)
    for source in sources:
        store.add(new, source)
    if (stored := store.get([new.id]).get(new.id)) is None:
        return None
    if stored.state != "pinned":
        store.set_state(new.id, "pinned" if old.state == "pinned" else "candidate")
    if store.get([old.id]):
        store.set_state(old.id, "retired")
    return store.get([new.id]).get(new.id)
