"""Compares the default retries with resampling at equal tokens, on HumanEval.

    python benchmarks/humaneval_compare.py --data FOLDER [--count 60] [flags of `reflexq compare`]

The examples in a problem's docstring are its check, and the official tests are the score. It runs
on the local model unless told otherwise. The same command resumes a run that was stopped.
"""

import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from humaneval import with_doctests
from public_data import parser_with_data, read_rows

from reflexq.files.jsonl import write_lines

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
    with tempfile.TemporaryDirectory() as folder:
        tasks = Path(folder, "tasks.jsonl")
        write_lines(tasks, islice(with_doctests(problems), arguments.count))
        return subprocess.call(
            [sys.executable, "-m", "reflexq", "compare", tasks, *DEFAULTS, *flags]
        )


if __name__ == "__main__":
    raise SystemExit(main())
