"""Checks the `python` check against verdicts that others reached on HumanEval.

    python benchmarks/humaneval_verdicts.py --data FOLDER

FOLDER holds HumanEval.jsonl.gz, from github.com/openai/human-eval (Chen et al. 2021), and
reflexion_humaneval_log.jsonl, the final solutions and verdicts of github.com/noahshinn/reflexion
(Shinn et al. 2023). Each solution is given as it stands, as a model's reply would be.
Exits with status 1 if any verdict differs.
"""

import argparse
import gzip
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from reflexq.pipelines.checks import CheckContext, parse_checks, run_checks
from reflexq.pipelines.sandbox import isolation
from reflexq.pipelines.task import Task, Verdict

Row = dict[str, Any]


def judge(row: Row, answer: str) -> Verdict:
    tests = f"{row['test']}\ncheck({row['entry_point']})"
    specs = parse_checks({"type": "python", "tests": tests})
    return run_checks(specs, Task(prompt=row["prompt"]), answer, CheckContext())


def compare(title: str, rows: list[Row], field: str) -> bool:
    """Print how the verdicts on each row's `field` compare, and return whether all agree."""
    started = time.monotonic()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = list(pool.map(lambda row: judge(row, row[field]), rows))
    differing = [
        (row, verdict)
        for row, verdict in zip(rows, verdicts, strict=True)
        if verdict.passed != row.get("is_solved", True)
    ]
    print(
        f"{title}: {sum(verdict.passed for verdict in verdicts)} of {len(rows)} pass, "
        f"{len(rows) - len(differing)} verdicts agree, {time.monotonic() - started:.1f} s"
    )
    for row, verdict in differing:
        print(f"  {row['task_id']}: {verdict.feedback or 'passed, but should have failed'}")
    return not differing


def read_rows(path: Path) -> list[Row]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in content.splitlines() if line.strip()]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    folder = parser.parse_args().data
    logged = read_rows(folder / "reflexion_humaneval_log.jsonl")
    references = read_rows(folder / "HumanEval.jsonl.gz")
    print(f"Isolation: {isolation()}")
    agreed = [
        compare("The paper's solutions", logged, "solution"),
        compare("Reference solutions", references, "canonical_solution"),
    ]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
