"""Scripted model: do batches lose nothing, and pay for nothing twice, while their parts fail?

    python benchmarks/faults.py --folder FOLDER [--tasks 100000 --faults 1000 --rounds 20]

It runs Redis, Chroma, beat, three workers and `reflexq run`, with the default strategy and memory
and a model to escalate to. A tenth of the tasks go through a Batch API, and a user corrects answers
and deletes batches. Faults land in overlapping volleys, under full load and with idle slots. The
rounds share one memory, and each is audited. It exits with 1 unless:

- no task, lesson, example or correction is lost or doubled, and Chroma can find the whole memory;
- no reply that the ledger had written, as Redis's MONITOR shows, is bought again, and every other
  repeat is of a call that was under way on a worker when a fault struck that worker;
- no later prompt, and none of Redis's files, holds deleted text;
- every trial has recalled something;
- within --kill-deadline of a worker's death, every task in the window has ended its step; and
  within --deadline of any volley's end, every worker has made a new call too;
- no process exits by itself.

The seed fixes the tasks, the order of the faults and their victims, but not their exact timing.
With the same --folder, a campaign goes on from the last round that passed.
"""

import argparse
import signal
import sys
import time
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from random import Random

from chaos.audit import audit, figures, missed_deadlines
from chaos.campaign import deal, finish, inflict, kinds_in
from chaos.cluster import Stuck, scratch_folder
from chaos.facts import Facts, gather
from chaos.network import leave_the_host
from chaos.rounds import Progress, Rounds
from chaos.scene import Plan, staged
from chaos.strikes import STRIKES
from chaos.user import User
from chaos.workload import PRIMER, Workload

from reflexq.memory.index.embedder import DEFAULT_EMBEDDER, prepare_embedder
from reflexq.stack.redis_binary import fetch_redis
from reflexq.workers.settings.environment import load_settings


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--tasks", type=int, default=100_000)
    add("--faults", type=int, default=1000)
    add("--rounds", type=int, default=20)
    add("--seed", type=int, default=0)
    add("--folder", type=Path, help="keeps the progress, and the logs of a round that failed")
    add("--namespaces", action="store_true", help="a network and a disk for each worker (Linux)")
    add("--workers", type=int, default=3)
    add("--slots", type=int, default=8, help="of each worker")
    add("--lease", type=float, default=15, help="seconds")
    add("--outage", type=float, default=20, help="seconds that Redis is away in the long outage")
    add("--kill-deadline", type=float, default=10, help="seconds")
    add("--deadline", type=float, default=120, help="seconds")
    add("--only", action="append", choices=STRIKES, default=[], help="a kind; may be repeated")
    add("--plugin", dest="plugins", type=_absolute, action="append", default=[])
    given = parser.parse_args()
    if "cut-off-worker" in given.only and not given.namespaces:
        parser.error("cut-off-worker needs --namespaces")
    if given.slots < 2:
        parser.error("--slots must be 2 or more, for one to be idle")
    if not 0 < 2 * len(PRIMER) * given.rounds <= given.tasks:
        parser.error(f"each of the --rounds needs {2 * len(PRIMER)} or more of the --tasks")
    return given


def _absolute(path: str) -> str:
    return str(Path(path).resolve())


def play_round(progress: Progress, folder: Path, kill_deadline: float) -> Facts:
    plan, number = progress.plan, progress.rounds

    def share_of(total: int) -> range:
        return range(total * number // plan.rounds, total * (number + 1) // plan.rounds)

    random, faults = Random(f"{plan.seed} {number}"), []
    volleys = deal(kinds_in(plan), len(share_of(plan.faults)), random)
    workload = Workload(share_of(plan.tasks), plan.seed, with_sql=plan.namespaces)
    with staged(plan, workload, folder) as scene:
        user = User(scene, Random(random.random()))
        for volley in inflict(scene, volleys, random, kill_deadline):
            faults += volley
            print(
                f"Round {number + 1}, {scene.share_done():.0%} done, "
                f"{'full load' if volley[0].is_full else 'idle slots'}: flowing in "
                f"{volley[0].flowed:.1f} s after {', '.join(fault.kind for fault in volley)}",
                file=sys.stderr,
            )
        finish(scene)
        user.finish()
        return gather(scene, user, faults, progress.memory)


def run(rounds: Rounds, kill_deadline: float) -> None:
    progress = rounds.progress
    while progress.rounds < progress.plan.rounds:
        started = time.monotonic()
        facts = play_round(progress, rounds.begin(), kill_deadline)
        if broken := audit(facts):
            raise Stuck("\n".join(broken))
        progress.figures.update(figures(facts))
        progress.faults += facts.faults
        progress.memory = {one.text for one in facts.memory}
        rounds.keep(time.monotonic() - started)


def report(progress: Progress) -> None:
    faults = progress.faults
    for name, count in progress.figures.items():
        print(f"{count:>9,} {name}")
    print(f"Faults: {len(faults)}, {sum(fault.is_full for fault in faults)} under full load.")
    print(f"  {'kind':<18}{'count':>6}  longest wait for work to flow after its volley")
    for kind in sorted({fault.kind for fault in faults}):
        seconds = [fault.flowed for fault in faults if fault.kind == kind]
        print(f"  {kind:<18}{len(seconds):>6}{max(seconds):>7.1f} s")


def main() -> None:
    given = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # While there is still a network.
    prepare_embedder(DEFAULT_EMBEDDER)
    fetch_redis(load_settings().home)
    if given.namespaces:
        leave_the_host()
    plan = Plan(**{field.name: getattr(given, field.name) for field in fields(Plan)})
    with nullcontext(given.folder.resolve()) if given.folder else scratch_folder() as folder:
        try:
            run(rounds := Rounds(folder, plan), given.kill_deadline)
        except Stuck as error:
            sys.exit(f"FAILED. {error}\nTo repeat the round and go on, give --folder {folder}")
    report(progress := rounds.progress)
    if missed := list(missed_deadlines(progress.faults, given.kill_deadline, given.deadline)):
        sys.exit("\n".join(f"FAILED. {line}" for line in missed))
    print(f"Every check passed, in {progress.seconds:.0f} s.")


if __name__ == "__main__":
    main()
