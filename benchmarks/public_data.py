"""Reads the public data sets that the benchmarks use. docs/benchmarks.md says where to get them."""

import argparse
import gzip
import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def parser_with_data(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    return parser


def read_rows(path: Path) -> list[Row]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in content.splitlines() if line.strip()]


def official_check(problem: Row) -> Row:
    """A HumanEval problem's own tests, as a check."""
    return {"type": "python", "tests": f"{problem['test']}\ncheck({problem['entry_point']})"}
