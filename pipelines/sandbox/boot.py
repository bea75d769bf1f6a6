"""The script that a sandboxed process starts with."""

import os
import sys
from types import ModuleType


def _declare_packages() -> None:
    """Make our modules importable without each `__init__`, which would load pydantic."""
    pipelines = os.path.dirname(os.path.dirname(__file__))
    folders = {
        "reflexq": [],
        "reflexq.pipelines": [pipelines],
        "reflexq.pipelines.checks": [os.path.join(pipelines, "checks")],
        "reflexq.pipelines.sandbox": [os.path.join(pipelines, "sandbox")],
    }
    for name, path in folders.items():
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = path


if __name__ == "__main__":
    _declare_packages()
    from reflexq.pipelines.sandbox.child import run_job

    run_job(sys.stdin.buffer.read())
