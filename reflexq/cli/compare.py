"""`reflexq compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reflexq.cli.connect import open_backend
from reflexq.cli.flags import BatchFlags, takes_flags
from reflexq.cli.terminal import Exit, JsonFlag, fail, note, print_json

if TYPE_CHECKING:
    from reflexq.backend import Backend
    from reflexq.batch import Batch
    from reflexq.compare import Report
    from reflexq.compare.comparison import Comparison
    from reflexq.workers.ledger.totals.status import BatchStatus

_SET_BY_ARMS = (
    "strategy",
    "memory",
    "freeze_memory",
    "namespace",
    "preset",
    "escalate_to",
    "gate",
    "gate_timeout",
    "gate_default",
)


def _flag(metavar: str, text: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Comparison")


@takes_flags(BatchFlags, own_first=False, **dict.fromkeys(_SET_BY_ARMS))
def compare(
    flags: BatchFlags,
    arms: Annotated[
        str | None,
        _flag(
            "LIST",
            "Default: none, resample, own, flat, random, retrieved. Also: lessons, examples, both.",
        ),
    ] = None,
    baseline: Annotated[
        str | None, _flag("ARM", "The primary test's other side. Default: the plainest arm.")
    ] = None,
    held_out: Annotated[
        Path | None, _flag("FILE", "Score these tasks, and learn on all of TASKS.")
    ] = None,
    learn_share: Annotated[
        float | None, _flag("SHARE", "How much of TASKS to learn on, by --seed. Default: 0.5.")
    ] = None,
    score_trials: Annotated[
        int | None, _flag("N", "Trials in scoring; 1 is cheapest. Default: --max-trials.")
    ] = None,
    plot: Annotated[Path | None, _flag("FILE", "Draw the result, as .svg or .png.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure whether memory helps: learn on some tasks, freeze, and score the rest.

    --batch-id and --max-batch-tokens cover the whole comparison. The same command resumes it.
    """
    from reflexq.cli.compare_report import print_plan, print_report
    from reflexq.compare.arms import DEFAULT_ARMS
    from reflexq.compare.comparison import Comparison
    from reflexq.compare.plot import check_plot, save_plot

    if plot:
        check_plot(plot)
    with open_backend() as backend:
        comparison = Comparison(
            backend,
            flags.tasks,
            _shared_options(flags),
            held_out=held_out,
            learn_share=learn_share,
            arms=DEFAULT_ARMS if arms is None else arms,
            baseline=baseline,
            score_trials=score_trials,
            batch_id=flags.batch_id,
            limit=flags.limit,
        )
        if flags.dry_run:
            print_plan(comparison, as_json)
            return
        report = _run(backend, comparison, as_json)
    print_report(report, as_json)
    if plot:
        save_plot(report, plot)
        note(f"The plot is in {plot}")
    raise typer.Exit(Exit.ERRORS if report.has_errors else Exit.DONE)


def _shared_options(flags: BatchFlags) -> dict[str, Any]:
    """The options for every arm. Those in a config file that only `run` takes are dropped."""
    options = flags.options()
    if ignored := [name for name in (*_SET_BY_ARMS, "project") if name in options]:
        note(f"Each arm sets its own, so these options are ignored: {', '.join(ignored)}.")
    return {name: value for name, value in options.items() if name not in ignored}


def _run(backend: "Backend", comparison: "Comparison", as_json: bool) -> "Report":
    from redis import RedisError

    from reflexq.cli.progress import follow
    from reflexq.compare import ComparisonCancelled, ComparisonPaused

    def watch(batch: "Batch") -> "BatchStatus":
        note(f"Running batch {batch.id}")
        return follow(backend, batch)

    name = comparison.plan.id
    note(f"{'Resuming' if comparison.resumes else 'Running'} comparison {name}")
    try:
        return comparison.run(watch)
    except ComparisonCancelled as cancelled:
        fail(str(cancelled))
        raise typer.Exit(Exit.ERRORS) from None
    except ComparisonPaused as paused:
        reason = paused.reason
    except RedisError as error:
        reason = f"Redis failed: {error}"
    except KeyboardInterrupt:
        reason = "It was interrupted."
    if as_json:
        print_json({"id": name, "state": "paused", "reason": reason})
    note(f"Comparison {name} is paused. {reason}\nThe same command resumes it.", "yellow")
    raise typer.Exit(Exit.PAUSED)
