"""`reflexq lessons`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reflexq.cli.connect import open_backend
from reflexq.cli.terminal import JsonFlag, count, note, print_json
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.names import check_name

if TYPE_CHECKING:
    from reflexq.memory.store import LessonStore

app = typer.Typer(help="Move lessons in and out of a namespace.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(help="A JSON Lines file: one lesson a line.")]
Namespace = Annotated[str, typer.Option(metavar="NAME", help="The namespace of the lessons.")]


@app.command("export")
def export(file: File, namespace: Namespace = "default", as_json: JsonFlag = False) -> None:
    """Write every lesson, with its state, evidence and source tasks."""
    from reflexq.lesson_files import export_lessons

    with _opened(namespace) as store:
        written = export_lessons(store, file)
    if as_json:
        print_json({"namespace": namespace, "exported": written})
    else:
        note(f'Exported {count(written, "lesson")} from "{namespace}" to {file}')


@app.command("import")
def import_(file: File, namespace: Namespace = "default", as_json: JsonFlag = False) -> None:
    """Add lessons. Each row needs `text`, and `task`: the text of a task that it applies to."""
    from reflexq.lesson_files import import_lessons, read_lessons

    try:
        rows = read_lessons(file)
    except InputError as error:
        raise InputError(f"{error}\nNothing was imported.") from None
    with _opened(namespace) as store:
        new = import_lessons(store, rows)
    known = len(rows) - new
    if as_json:
        print_json({"namespace": namespace, "imported": new, "known": known})
    else:
        note(f'Imported {count(new, "lesson")} into "{namespace}". Already there: {known:,}.')


@contextmanager
def _opened(namespace: str) -> Iterator["LessonStore"]:
    from reflexq.memory.store import LessonStore

    try:
        check_name(namespace)
    except ValueError as error:
        raise InputError(f"The namespace: {error}") from None
    with open_backend() as backend:
        yield LessonStore(backend.redis, namespace)
