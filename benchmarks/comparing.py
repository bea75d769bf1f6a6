"""Runs `reflexq compare` for the benchmarks, and says whether their targets are met."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from public_data import Row

from reflexq.cli.compare_report import print_report
from reflexq.compare import Report
from reflexq.files.jsonl import write_lines

DEFAULTS = [
    "--model=local",
    "--baseline=flat",
    "--score-trials=1",
    "--concurrency=16",
    f"--config={Path(__file__).with_name('short_replies.toml')}",
]


def compare_on(
    learning: Iterable[Row], held_out: Iterable[Row], flags: list[str]
) -> tuple[int, Report | None]:
    with saved(held_out) as file:
        return compare(learning, [f"--held-out={file}", *DEFAULTS, *flags])


def compare(tasks: Iterable[Row], flags: list[str]) -> tuple[int, Report | None]:
    """Prints the report. Returns the exit code, and the report if it got that far."""
    with saved(tasks) as file:
        command = [sys.executable, "-m", "reflexq", "compare", file, *flags]
        if {"--json", "--dry-run"} & set(flags):
            return subprocess.call(command), None
        done = subprocess.run([*command, "--json"], stdout=subprocess.PIPE)
    if done.returncode not in (0, 1) or not done.stdout:
        return done.returncode, None
    report = Report.model_validate_json(done.stdout)
    print_report(report, as_json=False)
    return done.returncode, report


@contextmanager
def saved(tasks: Iterable[Row]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        write_lines(file := Path(folder, "tasks.jsonl"), tasks)
        yield file


def print_target(target: str, is_met: bool, figure: str) -> None:
    print(f"{target}: {'met' if is_met else 'NOT met'} ({figure}).")


def print_within_3_points(other: str, lead: float) -> None:
    # As floats, 0.87 - 0.90 is less than -0.03.
    print_target(f"Within 3 points of {other}", round(lead, 6) >= -0.03, f"{lead:+.1%}")


def print_against_fixed(report: Report, wanted: float) -> None:
    """The default's first tries, against a target and against the best of the other arms."""
    rates = {name: arm.first_try.rate for name, arm in report.arms.items()}
    ours, best = rates.pop("retrieved"), max(rates, key=rates.__getitem__)
    print_target(f"{wanted:.0%} pass first time", ours >= wanted, f"{ours:.1%}")
    print_within_3_points(f"the best fixed arm, {best}", ours - rates[best])
