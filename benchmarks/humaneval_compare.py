"""Compares the default retries with resampling at equal tokens, on HumanEval.

    python benchmarks/humaneval_compare.py --data FOLDER [--count 60] [flags of `reflexq compare`]

The examples in a problem's docstring are its check, and the official tests are the score. It runs
on the local model unless told otherwise. The same command resumes a run that was stopped.
"""

from itertools import islice
from pathlib import Path

from comparing import compare, print_target, print_within_3_points
from humaneval import with_doctests
from public_data import parser_with_data, read_rows

DEFAULTS = [
    "--model=local",
    "--arms=none,resample,own",
    "--concurrency=8",
    f"--config={Path(__file__).with_name('short_code.toml')}",
]


def main() -> int:
    parser = parser_with_data(__doc__)
    parser.add_argument("--count", type=int, default=60)
    arguments, flags = parser.parse_known_args()
    problems = read_rows(arguments.data / "HumanEval.jsonl.gz")
    code, report = compare(islice(with_doctests(problems), arguments.count), [*DEFAULTS, *flags])
    if report and {"own", "resample"} <= report.arms.keys():
        ours, resampling = (report.arms[arm].final for arm in ("own", "resample"))
        print_target("42 of 60", ours.rate >= 42 / 60, f"{ours.solved} of {arguments.count}")
        print_within_3_points("resampling", ours.rate - resampling.rate)
    return code


if __name__ == "__main__":
    raise SystemExit(main())
