"""`reflexq run` and `reflexq submit`."""

import shlex
import sys
from contextlib import AbstractContextManager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reflexq.cli.connect import open_backend
from reflexq.cli.flags import BatchFlags, takes_batch_flags
from reflexq.cli.terminal import Exit, JsonFlag, count, fail, note, print_json, say
from reflexq.jsonl import check_writable, write_lines
from reflexq.pipelines.errors import InputError, ReflexqError

if TYPE_CHECKING:
    from reflexq.backend import Backend
    from reflexq.submission import Submission
    from reflexq.workers.status import BatchStatus

OutOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the results here, as JSON Lines.")
]


@takes_batch_flags
def run(flags: BatchFlags, out: OutOption = None, as_json: JsonFlag = False) -> None:
    """Run a file of tasks, show progress and write the results."""
    from redis import RedisError

    from reflexq.cli.progress import follow
    from reflexq.cli.summary import exit_code, print_status

    with open_backend() as backend:
        with _checked(backend, flags) as checked:
            if out:
                _check_out(out, flags.tasks)
            if flags.dry_run:
                _print_plan(checked, as_json)
                return
            batch = checked.start()
        note(f"{'Resuming' if checked.resumes else 'Running'} batch {batch.id}")
        again = ["reflexq", *sys.argv[1:], *([] if flags.batch_id else ["--batch-id", batch.id])]
        try:
            status = follow(backend, batch)
            if out:
                write_lines(out, (result.model_dump() for result in batch.iter_results()))
            print_status(status, as_json)
        except (RedisError, ReflexqError, KeyboardInterrupt) as error:
            fail(
                f"{str(error) or 'Interrupted.'}\nThe batch is kept. To go on: {shlex.join(again)}"
            )
            raise typer.Exit(Exit.PAUSED) from None
        note(f"Results are in {out}" if out else f"For the results: reflexq results {batch.id}")
        if exit_code(status) == Exit.PAUSED:
            note(_how_to_resume(again, status))
    raise typer.Exit(exit_code(status))


@takes_batch_flags
def submit(flags: BatchFlags, as_json: JsonFlag = False) -> None:
    """Submit a file of tasks, print the batch's id and return. Needs `reflexq up`."""
    with open_backend() as backend, _checked(backend, flags) as checked:
        if flags.dry_run:
            _print_plan(checked, as_json)
            return
        if not backend.will_outlast_us(checked.options):
            raise InputError(
                "The work would stop when this command ends. Start `reflexq up` in another "
                "terminal first, or use `reflexq run`."
                if backend.is_local
                else "The local model would stop when this command ends. Use `reflexq run`."
            )
        status = checked.start().status()
    if as_json:
        print_json(status.model_dump(mode="json"))
    else:
        say(status.id)


def _checked(backend: "Backend", flags: BatchFlags) -> AbstractContextManager["Submission"]:
    from reflexq.submission import submission

    return submission(backend, flags.tasks, flags.options(), flags.batch_id, flags.limit)


def _how_to_resume(command: list[str], status: "BatchStatus") -> str:
    if status.state == "waiting":
        return f"Once they are decided: {shlex.join(command)}"
    if status.cause != "budget":
        return f"To resume: {shlex.join(command)}"
    flag = "--max-batch-tokens"
    pairs = pairwise(["", *command])
    kept = [word for before, word in pairs if flag not in (before, word.partition("=")[0])]
    raised = shlex.join([*kept, flag, str(2 * status.usage.tokens)])
    return f"To resume, with as many tokens again: {raised}"


def _check_out(out: Path, tasks: Path) -> None:
    check_writable(out)
    if out.is_file() and out.samefile(tasks):
        raise InputError(f"--out would overwrite the tasks in {tasks}.")


def _print_plan(checked: "Submission", as_json: bool) -> None:
    total, options = checked.tasks.manifest.total, checked.options
    most_calls = total * checked.tasks.most_calls
    if as_json:
        print_json({"tasks": total, "model": options.model, "most_calls": most_calls})
    else:
        say(f"{count(total, 'valid task')} for the model {options.model}. Nothing was submitted.")
        say(f"If every trial failed, the batch would take {count(most_calls, 'model call')}.")
