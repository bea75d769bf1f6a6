"""`reflexq demo`."""

from typing import Annotated

import typer


def demo(
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Use a script, not a model. Takes seconds.")
    ] = False,
) -> None:
    """Watch later tasks pass first time from the lessons of earlier ones."""
    from reflexq.cli.narration import run_demo

    raise typer.Exit(run_demo(scripted))
