"""How lessons look in the terminal."""

from collections.abc import Iterable, Sequence

from redis import Redis
from rich.padding import Padding
from rich.text import Text
from rich.tree import Tree

from reflexq.cli.story import labelled
from reflexq.cli.summary import in_points
from reflexq.cli.terminal import count, note, out, plain, print_json
from reflexq.memory.lesson import Lesson, Source
from reflexq.memory.store.lessons import LessonStore, namespaces
from reflexq.memory.store.projects import latest_scope, project_at, stored_scope
from reflexq.pipelines.text import shorten

_STYLES = {"verified": "green", "pinned": "cyan", "retired": "red", "candidate": "yellow"}


def print_namespaces(redis: Redis, as_json: bool) -> None:
    current, names = latest_scope(redis, project_at()).namespace, namespaces(redis)
    for name in names:
        store, scope = LessonStore(redis, name), stored_scope(redis, name)
        lessons, examples = store.size("lessons"), store.size("examples")
        if as_json:
            about = {"lessons": lessons, "examples": examples, "current": name == current}
            where = scope.model_dump() if scope else {"project": None, "endpoints": None}
            print_json({"namespace": name, **about, **where})
            continue
        sizes = f"  {count(lessons, 'lesson')}, {count(examples, 'example')}"
        out.print(Text.assemble((name, "bold"), sizes, ("  current" * (name == current), "green")))
        whose = scope.describe() if scope else "shared by all who name it"
        out.print(Padding(plain(whose), (0, 0, 0, 2), style="dim", expand=False))
    if not names:
        note("Nothing has been learnt yet, so there is no namespace.")


def print_lessons(
    found: Iterable[tuple[Lesson, float | None]], as_json: bool, if_none: str
) -> None:
    """Each lesson comes with its similarity, if it was searched for."""
    printed = False
    for lesson, similarity in found:
        printed = True
        if as_json:
            print_json(
                _as_json(lesson) | ({} if similarity is None else {"similarity": similarity})
            )
        else:
            suffix = "" if similarity is None else f"  similarity {similarity:.2f}"
            out.print(Text.assemble(_heading(lesson), (suffix, "dim")))
            out.print(Padding(plain(shorten(lesson.summary, 500)), (0, 0, 0, 2), expand=False))
    if not printed:
        note(if_none)


def print_lesson(lesson: Lesson, sources: Sequence[Source], as_json: bool) -> None:
    if as_json:
        print_json(_as_json(lesson) | {"sources": [source.model_dump() for source in sources]})
        return
    counts = lesson.evidence
    tree = Tree(_heading(lesson))
    tree.add(labelled("Text", lesson.summary))
    tree.add(labelled("Shown", f"{counts.passed:,} of {count(counts.shown, 'trial')} passed"))
    if lesson.kind != "example":
        held_out = f"{counts.withheld_passed:,} of {count(counts.withheld, 'trial')} passed"
        matched = f"{counts.matched_passed:,} of {counts.matched:,} in a matched sample"
        tree.add(labelled("Held out", f"{held_out}, against {matched} of those shown"))
        tree.add(labelled("Fixed", count(counts.fixes, "failure")))
    if lesson.parents:
        tree.add(labelled("Sums up", ", ".join(lesson.parents)))
    for source in sources:
        branch = tree.add(labelled(_origin(source), shorten(source.gist or source.task, 300)))
        for label, text in (("Failure", source.failure), ("Worded", source.wording)):
            if text:
                branch.add(labelled(label, text))
    out.print(tree)


def _origin(source: Source) -> str:
    if not source.batch:
        return "Taught as the reference of" if source.by_reference else "Applies to"
    how = "The reference of" if source.by_reference else "From"
    return (
        f"{how} task {source.task_id} of {source.batch}{', by a person' * bool(source.by_person)}"
    )


def _heading(lesson: Lesson) -> Text:
    if lesson.kind == "example" and lesson.state not in ("pinned", "retired"):
        shown = f"  shown in {count(lesson.evidence.shown, 'checked trial')}"
        return Text.assemble((f"{lesson.id}  ", "bold"), ("example", "cyan"), (shown, "dim"))
    kind = "" if lesson.kind == "lesson" else f" {lesson.kind}"
    effect = in_points(lesson.effect) if lesson.effect else "effect not measured"
    return Text.assemble(
        (f"{lesson.id}  ", "bold"),
        (f"{lesson.state}{kind}", _STYLES[lesson.state]),
        (f"  shown {lesson.evidence.shown:,}, {effect}", "dim"),
    )


def _as_json(lesson: Lesson) -> dict[str, object]:
    effect = lesson.effect.model_dump() if lesson.effect else None
    return lesson.model_dump(mode="json") | {"effect": effect}
