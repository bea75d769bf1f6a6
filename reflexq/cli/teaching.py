"""`reflexq teach`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from reflexq.cli.connect import open_backend
from reflexq.cli.flags import FileFlags, PaceFlags, takes_flags
from reflexq.cli.lessons import Namespace
from reflexq.cli.terminal import JsonFlag, count, err, print_json, say

_NOT_OFFERED = {one.name: None for one in fields(PaceFlags) if one.name != "config"}


@takes_flags(FileFlags, own_first=True, hidden_check=None, **_NOT_OFFERED)
def teach(
    flags: FileFlags,
    file: Annotated[Path, typer.Argument(help="Labelled rows, in any format that `run` reads.")],
    namespace: Namespace = None,
    as_json: JsonFlag = False,
) -> None:
    """Keep each row's reference as an example for similar tasks. No model is called."""
    from rich.progress import MofNCompleteColumn, Progress

    from reflexq.namespace import Memory

    options = flags.options()
    named = options.pop("namespace", None)
    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=err)
    row = bar.add_task("Teaching", total=None)

    def show(done: int, total: int) -> None:
        bar.start()  # Not before, or a bad file's message would follow an empty bar.
        bar.update(row, completed=done, total=total)

    with open_backend() as backend:
        memory = Memory(backend, namespace or named)
        try:
            taught = memory.teach(file, progress=show, **options)
        finally:
            if bar.live.is_started:
                bar.stop()
        if as_json:
            print_json({"taught": taught, "namespace": memory.namespace})
        else:
            say(f'Taught {count(taught, "example")} to the namespace "{memory.namespace}".')
