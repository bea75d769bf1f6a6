"""Checks the `python` check against verdicts that others reached on HumanEval.

    python benchmarks/humaneval_verdicts.py --data FOLDER

The Reflexion paper's solutions must get the paper's verdicts, and the reference solutions must
pass. Each is given as it stands, as a model's reply would be. Exits with 1 if any verdict differs.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from public_data import Row, parser_with_data, read_rows

from reflexq.files.tasks.humaneval import official_check
from reflexq.pipelines.checks import parse_checks, run_checks
from reflexq.pipelines.context import Context
from reflexq.pipelines.sandbox.runner import isolation
from reflexq.pipelines.task import Task, Verdict


def judge(row: Row, answer: str) -> Verdict:
    specs = parse_checks(official_check(row))
    return run_checks(specs, answer, Context(Task(prompt=row["prompt"])))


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


def main() -> int:
    folder = parser_with_data(__doc__).parse_args().data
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
