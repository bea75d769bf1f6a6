"""How many `python` checks run in a second, from the fork server and from a new interpreter each?

    python benchmarks/sandbox.py [--checks 300] [--threads 4] [--data FOLDER]

Both ways have the same isolation and limits, and take turns so that a busy machine slows both. Each
check is whole: from a model's reply to a verdict. Half of the made-up answers are wrong. With
--data, the checks are HumanEval's reference solutions and official tests instead.
"""

import argparse
import itertools
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from peers.subprocesses import cpu_seconds
from public_data import read_rows

from reflexq.files.tasks.humaneval import official_check
from reflexq.pipelines.checks import run_checks
from reflexq.pipelines.context import Context
from reflexq.pipelines.options import Options
from reflexq.pipelines.sandbox import runner
from reflexq.pipelines.sandbox.runner import isolation
from reflexq.pipelines.task import Task

WAYS = {"A new interpreter for each": False, "The fork server": True}
ROUNDS = 5
OPTIONS = Options()


class Sample(NamedTuple):
    prompt: str
    code: str
    tests: str | list[str]
    is_right: bool


def made_up() -> Iterator[Sample]:
    for n in itertools.count(2):
        name, is_right = f"multiples_of_{n}", n % 2 == 0
        code = f"def {name}(numbers):\n    return sorted(x for x in numbers if x % {n} == {n % 2})"
        tests = [f"assert {name}([{k * n}, {n + 1}, {n}]) == [{n}, {k * n}]" for k in (2, 3, 4)]
        yield Sample(f"Write {name}(numbers), which gives them in order.", code, tests, is_right)


def humaneval(folder: Path) -> Iterator[Sample]:
    for row in itertools.cycle(read_rows(folder / "HumanEval.jsonl.gz")):
        tests = official_check(row)["tests"]
        yield Sample(row["prompt"], row["prompt"] + row["canonical_solution"], tests, True)


def check(sample: Sample) -> None:
    reply = f"This should do it.\n\n```python\n{sample.code}\n```"
    context = Context(Task(prompt=sample.prompt), OPTIONS)
    verdict = run_checks([{"type": "python", "tests": sample.tests}], reply, context)
    if verdict.passed != sample.is_right:
        sys.exit(f"FAILED. The wrong verdict on:\n{sample.code}\n{verdict.feedback}")


def measure(samples: list[Sample], threads: int) -> None:
    seconds, cpu = Counter[str](), Counter[str]()
    with ThreadPoolExecutor(threads) as pool:
        for turn, (way, runner.FORKS) in itertools.product(range(ROUNDS), WAYS.items()):
            check(samples[0])
            spent, began = cpu_seconds(), time.monotonic()
            list(pool.map(check, samples[turn::ROUNDS]))
            seconds[way] += time.monotonic() - began
            cpu[way] += cpu_seconds() - spent
    print(f"| {isolation()} | checks a second | ratio | CPU ms a check |\n|---|---|---|---|")
    for way in WAYS:
        rate, ratio = len(samples) / seconds[way], seconds[next(iter(WAYS))] / seconds[way]
        print(f"| {way} | {rate:.1f} | {ratio:.1f} | {1000 * cpu[way] / len(samples):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--checks", type=int, default=300)
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    given = parser.parse_args()
    if not runner.FORKS:
        sys.exit("Only Linux has the fork server.")
    samples = humaneval(given.data) if given.data else made_up()
    measure(list(itertools.islice(samples, given.checks)), given.threads)


if __name__ == "__main__":
    main()
