"""Commands that start, stop and check the services and the workers."""

import os
import time
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from reflexq.cli.connect import open_backend
from reflexq.cli.dashboard import announce
from reflexq.cli.terminal import Exit, JsonFlag, note, out, plain, print_json, say
from reflexq.pipelines.errors import InputError
from reflexq.workers.queues import ROLES
from reflexq.workers.settings.supervisor_socket import ask_supervisor

if TYPE_CHECKING:
    from reflexq.backend import Backend
    from reflexq.workers.settings.environment import Settings

RoleName = StrEnum("RoleName", ROLES)  # type: ignore[misc]
ServiceName = StrEnum("ServiceName", ["redis", "chroma", "beat", "flower"])

_LEVEL_STYLES = {"ok": "green", "note": "yellow", "fault": "red"}


def up() -> None:
    """Run Redis, Chroma, workers, beat, the dashboard and Flower on this machine until Ctrl-C."""
    from reflexq.stack.hold import StackStopped

    try:
        _run_stack()
    except StackStopped as stopped:
        note(str(stopped))


def down() -> None:
    """Stop the local stack, whatever state it is in. Its batches are paused, and can be resumed."""
    from reflexq.stack.down import stop_stack
    from reflexq.workers.settings.environment import load_settings

    settings = load_settings()
    if stop_stack(settings):
        say(f"Stopped the local stack in {settings.home}.")
        say("To resume a batch that was running, run it again or start `reflexq up`.")
    else:
        say(f"No local stack is running in {settings.home}.")


def _run_stack() -> None:
    from reflexq.dashboard.server import Dashboard

    with open_backend(lasting=True) as backend, suppress(KeyboardInterrupt):
        if not backend.is_local:
            raise InputError(
                "`reflexq up` runs a Redis of its own, but REFLEXQ_REDIS_URL is set. Unset it, or "
                "start workers on that Redis with `reflexq worker` or the Procfile."
            )
        backend.hold.start("redis")
        backend.pair(None)
        # In this process: as the supervisor's child, its hold would keep the stack from stopping.
        with Dashboard(backend) as served:
            backend.hold.start("chroma", *ROLES, "beat", "flower")
            say("The stack is up. Ctrl-C or `reflexq down` stops it.", "bold")
            announce(served, backend.settings)
            _announce_flower(backend.settings)
            say(f"Logs:      {backend.settings.home / 'logs'}")
            _hold_until_interrupted(backend)
        note("Stopping. Batches that no client waits for are paused until the next `reflexq up`.")


def _announce_flower(settings: "Settings") -> None:
    from reflexq.stack.services import FLOWER_USER, flower_password

    password = flower_password(settings)
    if settings.flower_password:
        password = "from REFLEXQ_FLOWER_PASSWORD"
    elif not out.is_terminal:
        password = f"in {settings.home / 'flower-password'}"
    say(f"Flower:    http://{settings.flower_address}:{settings.flower_port}")
    say(f"           user {FLOWER_USER}, password {password}")


def _hold_until_interrupted(backend: "Backend") -> None:
    ledger, hold = backend.ledger, backend.hold
    for batch in ledger.batches_where("cause", "stopped"):
        say(f"Resuming batch {batch}, which was running when the stack stopped.")
        ledger.resume(batch, ledger.options(batch))
    with suppress(KeyboardInterrupt):
        while hold.describe():
            time.sleep(1)


def worker(
    role: Annotated[
        list[RoleName] | None,
        typer.Option(help="May be given more than once. Default: every role.", show_default=False),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Steps at once. Default: 256."),
    ] = None,
) -> None:
    """Run one Celery worker on the Redis at REFLEXQ_REDIS_URL, or beside `reflexq up`."""
    from reflexq.stack.services import prepare_home
    from reflexq.workers.settings.environment import load_settings

    settings = load_settings()
    prepare_home(settings)
    if not settings.redis_url:
        _join_local_stack(settings)
    # Only now: the app reads its settings as it is imported.
    from reflexq.workers.worker import run_worker

    run_worker([one for one in ROLES if not role or one in role], concurrency)


def _join_local_stack(settings: "Settings") -> None:
    """The stack chose its Chroma's port and its embedder, so this worker must use the same."""
    try:
        stack = ask_supervisor(settings.sockets, "describe")
    except OSError:
        raise InputError(
            "Set REFLEXQ_REDIS_URL to the Redis to work from, or use `reflexq up`."
        ) from None
    os.environ["REFLEXQ_CHROMA_URL"] = stack["chroma_url"]
    os.environ["REFLEXQ_EMBEDDER"] = stack["settings"]["embedder"]


def serve(service: ServiceName) -> None:
    """Run one service in the foreground, at the address that the environment gives it."""
    from reflexq.stack.services import SERVICES, prepare_home
    from reflexq.workers.settings.environment import load_settings

    settings = load_settings()
    prepare_home(settings)
    if service == "beat":
        from reflexq.schedules.beat import run_beat

        run_beat()
    else:
        SERVICES[service](settings)


def doctor(as_json: JsonFlag = False) -> None:
    """Check the disk, Redis, Chroma, workers and the sandbox, and say how to mend each fault."""
    from reflexq.cli.health import examine

    with open_backend() as backend:
        findings = list(examine(backend))
    healthy = all(finding.level != "fault" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    else:
        table = Table.grid(padding=(0, 2))
        for _ in range(3):
            table.add_column(overflow="fold")
        for name, level, detail in findings:
            table.add_row(plain(level, _LEVEL_STYLES[level]), name, plain(detail))
        out.print(table)
    raise typer.Exit(Exit.DONE if healthy else Exit.ERRORS)
