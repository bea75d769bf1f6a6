"""Tasks, scripts and helpers that several test files use."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
CACHE = Path.home() / ".cache" / "reflexq-tests"
COMMAND = [sys.executable, "-m", "reflexq"]
LESSON = "The payment API takes amounts in cents."


def charges(count, start=1):
    """Tasks that `cashier` gets wrong until it is told about cents."""
    return [
        {"id": f"t{n}", "prompt": f"Charge {n} dollars to the card.", "expected": n * 100}
        for n in range(start, start + count)
    ]


def cashier(request):
    if request.model == "reflector":
        return f"Reflection: I sent dollars.\nLesson: {LESSON}"
    dollars = int(re.findall(r"Charge (\d+) dollars", request.text)[-1])
    return str(dollars * 100 if LESSON in request.text else dollars)


def calling(endpoint, **options):
    """Options for a batch on this endpoint. It shares no lessons unless `memory` is given."""
    models = {"model": "actor", "reflector_model": "reflector"}
    return {**models, "base_url": endpoint.url, "memory": "own", **options}


def flags(endpoint, **options):
    pairs = calling(endpoint, **options).items()
    return [f"--{name.replace('_', '-')}={value}" for name, value in pairs]


def reflexq(*arguments, expect=0):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


@contextmanager
def running(*command, **options):
    """A background process, stopped with the block."""
    process = subprocess.Popen([str(part) for part in command], text=True, **options)
    with process:
        try:
            yield process
        finally:
            process.terminate()


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
