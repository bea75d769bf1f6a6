"""`reflexq schedule`: work that repeats."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reflexq.cli import schedule_views as views
from reflexq.cli.connect import open_backend
from reflexq.cli.flags import BatchFlags, takes_flags
from reflexq.cli.terminal import JsonFlag, note, print_json, say

if TYPE_CHECKING:
    from reflexq.backend import Backend
    from reflexq.schedules.handles import Schedule

app = typer.Typer(
    help="Run batches, consolidation or clean-up on a schedule.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


def _flag(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


_when, _job, _then = (partial(_flag, panel) for panel in ("When", "Job", "Results"))


@app.command()
@takes_flags(BatchFlags, own_first=True, tasks=Path(), batch_id=None)
def create(
    flags: BatchFlags,
    name: Name,
    cron: Annotated[str | None, _when("FIELDS", 'Five fields, such as "0 2 * * *".')] = None,
    timezone: Annotated[str | None, _when("ZONE", "An IANA name. Default: UTC.")] = None,
    every: Annotated[str | None, _when("TIME", "An interval, such as 15m.")] = None,
    missed: Annotated[str | None, _when("POLICY", "latest (default) or skip.")] = None,
    grace: Annotated[str | None, _when("TIME", "How late skip allows. Default: 5m.")] = None,
    overlap: Annotated[str | None, _when("POLICY", "skip (default), queue or allow.")] = None,
    tasks: Annotated[Path | None, _job("FILE", "Store these, and submit them each time.")] = None,
    watch: Annotated[Path | None, _job("PATH", "Submit a file's or folder's new rows.")] = None,
    source: Annotated[str | None, _job("NAME", "Submit a registered source's new rows.")] = None,
    consolidate: Annotated[str | None, _job("NAMESPACE", "Sum up its lessons.")] = None,
    clean_up: Annotated[str | None, _job("AGE", "Delete finished batches this old: 30d.")] = None,
    archive_to: Annotated[Path | None, _job("FOLDER", "Archive them here first.")] = None,
    with_lessons: Annotated[
        bool,
        typer.Option("--with-lessons", help="Delete their lessons too.", rich_help_panel="Job"),
    ] = False,
    out: Annotated[Path | None, _then("FOLDER", "Gets a dated file for each batch.")] = None,
    sink: Annotated[str | None, _then("NAME", "A registered sink.")] = None,
    webhook: Annotated[str | None, _then("NAME", "A webhook in the file of services.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Create a schedule. On the local stack it needs `reflexq up`."""
    given = {
        key: value for key, value in locals().items() if key not in ("flags", "name", "as_json")
    }
    from reflexq.schedules import creation

    given["limit"] = flags.limit
    if flags.dry_run:
        with open_backend() as backend:
            views.print_plan(creation.plan(backend, name, given, flags.options()), as_json)
        return
    with _opened(name) as (backend, schedule):
        creation.create(backend, name, given, flags.options())
        views.print_status(backend, schedule.status(), as_json)


@app.command("list")
def list_schedules(as_json: JsonFlag = False) -> None:
    """List the schedules, each with its next slot and how its last firing went."""
    from reflexq.schedules.handles import ScheduleStatus
    from reflexq.schedules.store import Store

    with open_backend() as backend:
        store = Store(backend.redis)
        statuses = [ScheduleStatus.of(snapshot) for snapshot in store.all()]
        if as_json:
            print_json([status.model_dump(mode="json") for status in statuses])
        elif not statuses:
            say("There are no schedules yet.")
        else:
            views.print_schedules((status, store.history(status.name)) for status in statuses)
            views.warn_if_no_beat(backend)


@app.command()
def show(
    name: Name,
    last: Annotated[int, typer.Option(min=1, metavar="N", help="Firings to show.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Show a schedule and its history, newest first."""
    with _opened(name) as (backend, schedule):
        status, history = schedule.status(), schedule.history()[:last]
        if as_json:
            firings = [firing.model_dump(mode="json") for firing in history]
            print_json(status.model_dump(mode="json") | {"history": firings})
            return
        views.print_status(backend, status, as_json)
    say("" if history else "\nIt has not fired yet.")
    for firing in history:
        views.print_firing(firing, status.definition.timing.timezone)


@app.command()
def pause(name: Name, as_json: JsonFlag = False) -> None:
    """Let its slots pass until it is resumed. Batches under way go on."""
    with _opened(name) as (backend, schedule):
        schedule.pause()
        views.print_status(backend, schedule.status(), as_json)


@app.command()
def resume(name: Name, as_json: JsonFlag = False) -> None:
    """Go on from the next slot."""
    with _opened(name) as (backend, schedule):
        schedule.resume()
        views.print_status(backend, schedule.status(), as_json)


@app.command()
def run(name: Name, as_json: JsonFlag = False) -> None:
    """Fire it once now, even if it is paused, and print the id that its batch will have."""
    with _opened(name) as (backend, schedule):
        firing = schedule.run_now()
        views.warn_if_no_beat(backend)
    if as_json:
        print_json(firing.model_dump(mode="json"))
    else:
        say(firing.id)
        note(f"To follow it: reflexq schedule show {name}")


@app.command()
def delete(name: Name, as_json: JsonFlag = False) -> None:
    """Forget a schedule, its history and which rows it has seen. Its batches stay."""
    with _opened(name) as (_, schedule):
        left = [one.id for one in schedule.history() if one.state in ("running", "paused")]
        schedule.delete()
    if as_json:
        print_json({"deleted": name, "undelivered_batches": left})
        return
    note(f"Deleted {name}.")
    for batch in left:
        note(f"Its batch is kept, but will not be delivered. To get it: reflexq results {batch}")


@contextmanager
def _opened(name: str) -> Iterator[tuple["Backend", "Schedule"]]:
    from reflexq.schedules.handles import Schedule

    with open_backend() as backend:
        yield backend, Schedule(backend, name)
