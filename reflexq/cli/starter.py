"""`reflexq init`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from reflexq.cli.terminal import note, say
from reflexq.pipelines.errors import InputError

_CONFIG = """\
# Options for `reflexq run --config reflexq.toml`. Flags take precedence.

# With no model, key or URL, a small model is downloaded and runs on this machine.
# For any OpenAI-compatible endpoint, give these two, and put the key in OPENAI_API_KEY.
# model = "my-model"
# base_url = "http://localhost:8000/v1"

# A stronger model, for the tasks that the first fails or doubts.
# escalate_to = "my-larger-model"

# The most attempts at a task. Once it is set, wrong labels are retried too.
# max_trials = 3

# The most model calls in flight.
concurrency = 8

# Lessons stay with this folder and endpoint. To share them with others, name a namespace.
# namespace = "team"
memory = "retrieved"

# The batch pauses once it has used this many tokens, and can be resumed.
max_batch_tokens = 200_000

# For a file of your own, such as a CSV: the column that holds each field.
# columns = { id = "ticket", expected = "label" }
# prompt_template = "Is this review positive or negative? {{ review }}"

# For the tasks that have no check of their own.
# check = { type = "rubric", criteria = ["It is correct.", "It is brief."] }
# With the type "none", each is answered once, with a confidence that rests on `reflexq teach`.

# [actor]
# temperature = 0.2
"""

_TASKS = [
    {
        "id": "capital",
        "prompt": "What is the capital of Peru? Give the name only.",
        "expected": "Lima",
    },
    {"id": "sum", "prompt": "What is 17 + 25?", "expected": 42},
    {
        "id": "date",
        "prompt": "Write 5 March 2024 as YYYY-MM-DD, and nothing else.",
        "check": {"type": "regex", "pattern": r"^\d{4}-\d{2}-\d{2}$"},
        "hidden_check": {"type": "match", "answer": "2024-03-05", "mode": "contains"},
    },
    {
        "id": "person",
        "prompt": 'Ada is 36. Give her "name" and "age" as JSON.',
        "check": {
            "type": "json_schema",
            "schema": {
                "type": "object",
                "required": ["name", "age"],
                "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
            },
        },
    },
]


def init(
    folder: Annotated[Path, typer.Argument(help="Made if it is missing.")] = Path(),
) -> None:
    """Write a commented config and a few tasks to start from. It overwrites nothing."""
    config, tasks = folder / "reflexq.toml", folder / "tasks.jsonl"
    files = {config: _CONFIG, tasks: "".join(f"{json.dumps(task)}\n" for task in _TASKS)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            note(f"Wrote {path}" if _create(path, text) else f"Kept {path}, which exists already")
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from None
    command = ["reflexq", "run", tasks, "--config", config, "--out", folder / "results.jsonl"]
    say(f"Next: {shlex.join(map(str, command))}")


def _create(path: Path, text: str) -> bool:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
