"""Runs HumanEval problems through the whole pipeline, on the local model unless told otherwise.

    python benchmarks/humaneval.py --data FOLDER [--count 20] [flags of `reflexq run`]

The examples in a problem's docstring are its check, and the official tests are hidden. Problems
with no usable example are passed over. The same command resumes a run that was stopped.
"""

import ast
import doctest
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from public_data import Row, official_check, parser_with_data, read_rows

from reflexq.jsonl import write_lines
from reflexq.pipelines.checks import run_checks
from reflexq.pipelines.context import Context
from reflexq.pipelines.task import Task

PROMPT = "Complete this Python function. Reply with the code only.\n\n```python\n{}\n```"


def passes(problem: Row, check: Row, answer: str) -> bool:
    return run_checks([check], answer, Context(Task(prompt=problem["prompt"]))).passed


def examples(problem: Row) -> Iterator[str]:
    """The docstring's examples as assertions. A few are wrong: the reference fails those."""
    for node in ast.walk(ast.parse(problem["prompt"])):
        if isinstance(node, ast.FunctionDef) and node.name == problem["entry_point"]:
            try:
                found = doctest.DocTestParser().get_examples(ast.get_docstring(node) or "")
            except ValueError:
                return
            for example in found:
                call, wanted = example.source.strip(), example.want.strip()
                test = (
                    f"assert {call} == {wanted or None}" if "==" not in call else f"assert {call}"
                )
                if _parses(test) and passes(
                    problem, {"type": "python", "tests": test}, problem["canonical_solution"]
                ):
                    yield test


def _parses(source: str) -> bool:
    try:
        ast.parse(source)
    except SyntaxError:
        return False
    return True


def as_tasks(problems: list[Row]) -> Iterator[Row]:
    for problem in problems:
        if tests := list(examples(problem)):
            yield {
                "id": problem["task_id"],
                "prompt": PROMPT.format(problem["prompt"].strip()),
                "check": {"type": "python", "tests": tests},
                "hidden_check": official_check(problem),
            }


def main() -> int:
    parser = parser_with_data(__doc__)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--batch-id", help="Also the namespace. Default: humaneval-COUNT.")
    arguments, flags = parser.parse_known_args()
    problems = read_rows(arguments.data / "HumanEval.jsonl.gz")
    name = arguments.batch_id or f"humaneval-{arguments.count}"
    with tempfile.TemporaryDirectory() as folder:
        tasks, out = Path(folder, "tasks.jsonl"), Path(folder, "results.jsonl")
        write_lines(tasks, islice(as_tasks(problems), arguments.count))
        run = [sys.executable, "-m", "reflexq", "run", str(tasks), f"--out={out}", "--model=local"]
        if code := subprocess.call([*run, f"--batch-id={name}", f"--namespace={name}", *flags]):
            return code
        results = read_rows(out)
    by_id = {problem["task_id"]: problem for problem in problems}
    first = sum(
        passes(by_id[row["id"]], official_check(by_id[row["id"]]), row["trials"][0]["answer"])
        for row in results
    )
    final = sum(row["hidden_passed"] for row in results)
    print(f"Official tests: {first} of {len(results)} first answers pass, and {final} final ones.")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
