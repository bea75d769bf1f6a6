"""Scripted model: how fast is reflexq beside its peers, and how full does it keep an endpoint?

    pip install -r benchmarks/requirements.txt
    python benchmarks/throughput.py [--row own] [--contender reflexq] [--tasks N] [--data FOLDER]

Every task is wrong, reflected on, and then right. Each contender runs in its own process, and this
one is the endpoint. A batch is timed from submission to its last result, after a warm-up, and
counts only if every task passed with the right number of calls. With no latency, each contender
runs at whichever concurrency was quickest on a sixth of the tasks, unless --concurrency is given.
REFLEXQ_EMBEDDER sets the embedder for every contender. With --data there are also rows of
Banking77's messages, each of which passes at once.
"""

import argparse
import signal
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from chaos.cluster import Stuck
from embedder_alone import texts_a_second
from peers import workload
from peers.endpoint import Meter
from peers.lineup import CONTENDERS, ROWS, Contender, Row
from peers.subprocesses import Timing, isolate_environment, started
from peers.workload import Case

from reflexq.testing import ScriptedEndpoint

CONCURRENCIES = (8, 32, 128)
WARM_UP_TASKS = 32
COLUMNS = ("tasks", "slots", "tasks a second", "ratio", "slots in use", "CPU seconds a task")


class Cell(NamedTuple):
    tasks: int
    slots: int
    timing: Timing
    busy_seconds: float
    """The integral of the calls in flight."""
    shown_lessons: int

    @property
    def rate(self) -> float:
        return self.tasks / self.timing.seconds


class Heats:
    """One contender's batches, no two of which share a task."""

    def __init__(
        self,
        contender: Contender,
        run: Callable[[list[Case], int], Timing],
        meter: Meter,
        banking: list[Case],
    ) -> None:
        self._contender, self._run, self._meter = contender, run, meter
        self._cases = {False: workload.cases(), True: iter(banking)}

    def measure(self, row: Row, tasks: int | None, concurrency: int | None) -> Cell:
        workers = self._contender.workers
        tasks = (tasks or row.tasks) * workers
        slots = row.slots * workers if row.slots else concurrency or self._best_slots(row, tasks)
        cell = self._timed(row, tasks, slots)
        # Tasks that start together have nothing to recall, but most of the others must.
        learns = self._contender.recalls and not row.is_banking
        if learns and cell.shown_lessons < (tasks - 2 * slots) / 4:
            raise Stuck(f"Only {cell.shown_lessons} first trials were shown a lesson.")
        return cell

    def _best_slots(self, row: Row, tasks: int) -> int:
        return max(
            CONCURRENCIES, key=lambda slots: self._timed(row, max(tasks // 6, 1), slots).rate
        )

    def _timed(self, row: Row, tasks: int, slots: int) -> Cell:
        meter = self._meter
        meter.reset(latency=0)
        # More than start together, or none would recall, and the embedder would load while timed.
        self._run(self._fresh(row, min(tasks, slots + WARM_UP_TASKS)), slots)
        meter.reset(row.latency)
        timing = self._run(self._fresh(row, tasks), slots)
        calls = tasks * (1 if row.is_banking else self._contender.calls)
        if (timing.passed, meter.calls) != (tasks, calls) or meter.peak > slots:
            raise Stuck(
                f"{self._contender.label} passed {timing.passed} of {tasks} tasks in {meter.calls} "
                f"calls of {calls}, with up to {meter.peak} in flight of {slots}."
            )
        return Cell(tasks, slots, timing, meter.busy_seconds, meter.shown_lessons)

    def _fresh(self, row: Row, count: int) -> list[Case]:
        return list(islice(self._cases[row.is_banking], count))


def race(
    name: str, rows: list[Row], banking: list[Case], given: argparse.Namespace
) -> Iterator[tuple[Row, Cell]]:
    contender, meter = CONTENDERS[name], Meter({case.prompt: case.expected for case in banking})
    with ScriptedEndpoint(meter) as endpoint, started(contender, endpoint.url) as run:
        heats = Heats(contender, run, meter, banking)
        for row in rows:
            cell = heats.measure(row, given.tasks, given.concurrency)
            print(f"{row.title}: {name}, {cell.rate:.1f} tasks a second", file=sys.stderr)
            yield row, cell


def print_table(row: Row, cells: dict[str, Cell]) -> None:
    print(f"\n| {row.title} | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    baseline = cells.get(row.baseline)
    for name in filter(cells.__contains__, row.contenders):
        contender, cell = CONTENDERS[name], cells[name]
        ratio = f"{cell.rate / baseline.rate:.2f}" if baseline else ""
        if baseline and contender.workers > 1:
            ratio += f" ({cell.rate / baseline.rate / contender.workers:.0%} of linear)"
        in_use = f"{cell.busy_seconds / cell.timing.seconds / cell.slots:.1%}" * bool(row.latency)
        print(
            f"| {contender.label} | {cell.tasks} | {cell.slots} | {cell.rate:.1f} | {ratio} "
            f"| {in_use} | {cell.timing.cpu_seconds / cell.tasks:.4f} |"
        )


def print_limit(row: Row, cases: list[Case]) -> None:
    """What the embedder would allow reflexq if nothing else needed the processor."""
    texts = [text for case in cases for text in workload.embedded(case)]
    rate = texts_a_second(texts)
    tasks = rate * len(cases) / len(texts)
    print(f"\nThe embedder alone: {rate:.1f} texts a second, enough for {tasks:.1f} tasks.")
    if row.slots:
        busy = tasks * (1 if row.is_banking else 3) * row.latency
        print(f"Those would fill {min(1, busy / row.slots):.0%} of the slots.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--row", action="append", choices=ROWS, help="default: all")
    parser.add_argument("--contender", action="append", choices=CONTENDERS, help="default: all")
    parser.add_argument("--tasks", type=int, help="in a batch; in the row `workers`, for each one")
    parser.add_argument("--concurrency", type=int, help="in the rows with no latency")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="for the rows of Banking77")
    given = parser.parse_args()
    if not given.data and any(ROWS[name].is_banking for name in given.row or ()):
        parser.error("the rows of Banking77 need --data")
    return given


def main() -> None:
    given = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    isolate_environment()
    banking = workload.banking_cases(given.data) if given.data else []
    wanted = (ROWS[name] for name in given.row or ROWS)
    tables: dict[Row, dict[str, Cell]] = {
        row: {} for row in wanted if banking or not row.is_banking
    }
    try:
        for name in given.contender or CONTENDERS:
            if rows := [row for row in tables if name in row.contenders]:
                for row, cell in race(name, rows, banking, given):
                    tables[row][name] = cell
    finally:
        for row in filter(tables.get, tables):
            print_table(row, tables[row])
            if CONTENDERS[row.baseline].recalls:
                cases = banking if row.is_banking else workload.cases()
                print_limit(row, list(islice(cases, min(given.tasks or row.tasks, 200))))
    if not any(tables.values()):
        sys.exit("None of those contenders runs in those rows.")


if __name__ == "__main__":
    main()
