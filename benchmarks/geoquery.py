"""Learns on GeoQuery training questions, freezes the memory, and scores first tries on others.

    python benchmarks/geoquery.py --data FOLDER [--split dev|test] [flags of `reflexq compare`]

It runs on the local model unless told otherwise. Tune on dev, and keep test for the end: both use
the same learning batch. The same command resumes a run that was stopped.
"""

import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from comparing import compare_on, print_against_fixed, print_target
from public_data import Row, parser_with_data, read_rows

from reflexq.compare import Report
from reflexq.compare.wording import p_value

SYSTEM = "Answer the question with one SQLite query. Reply with the query only. The tables:\n\n{}"
ARMS = "--arms=none,flat,retrieved,lessons,examples,both"


def schema(database: Path) -> str:
    """One line a table, since every call pays for it."""
    query = """
        SELECT 'CREATE TABLE ' || tables.name
            || ' (' || group_concat(columns.name || ' ' || columns.type, ', ') || ');'
        FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
        WHERE tables.type = 'table' GROUP BY tables.name ORDER BY tables.name
    """
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        return "\n".join(line for (line,) in connection.execute(query))


def as_tasks(questions: list[Row], database: Path) -> Iterator[Row]:
    system = SYSTEM.format(schema(database))
    for question in questions:
        check = {"type": "sql", "database": str(database), "reference": question["sql"]}
        yield {
            "id": question["id"],
            "system": system,
            "prompt": question["question"],
            "check": check,
        }


def print_targets(report: Report) -> None:
    print_against_fixed(report, 0.45)
    if not {"none", "flat"} <= report.arms.keys():
        return
    ours, unaided = (report.arms[arm].first_try.solved for arm in ("retrieved", "none"))
    tests = (report.primary, *report.secondary)
    flat = next(test for test in tests if (test.other, test.measure) == ("flat", "first_try"))
    doubles, beats = ours > 0 and ours >= 2 * unaided, flat.difference > 0 and flat.p < 0.05
    print_target("Twice the first-try passes of no memory", doubles, f"{ours} against {unaided}")
    print_target("Beats the flat list at p < 0.05", beats, f"p: {p_value(flat.p)}")


def main() -> int:
    parser = parser_with_data(__doc__)
    parser.allow_abbrev = False
    parser.add_argument("--split", choices=["dev", "test"], default="dev")
    parser.add_argument("--learn", type=int, default=100, help="Training questions. Default: 100.")
    parser.add_argument("--seed", type=int, default=0, help="Draws them. Default: 0.")
    arguments, flags = parser.parse_known_args()
    data = arguments.data.resolve() / "geoquery"
    training = read_rows(data / "train.jsonl")
    random.Random(arguments.seed).shuffle(training)
    parts = training[: arguments.learn], read_rows(data / f"{arguments.split}.jsonl")
    learning, held_out = (as_tasks(part, data / "geography.sqlite") for part in parts)
    code, report = compare_on(learning, held_out, [ARMS, f"--seed={arguments.seed}", *flags])
    if report and "retrieved" in report.arms:
        print_targets(report)
    return code


if __name__ == "__main__":
    raise SystemExit(main())
