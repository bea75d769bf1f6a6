"""The script that a sandboxed process, or a fork server, starts with."""

import os
import sys
from pkgutil import resolve_name
from types import ModuleType


def _declare_packages() -> None:
    """Make our modules importable without each `__init__`, which would load pydantic."""
    pipelines = os.path.dirname(os.path.dirname(__file__))
    folders = {
        "reflexq": [],
        "reflexq.pipelines": [pipelines],
        "reflexq.pipelines.checks": [os.path.join(pipelines, "checks")],
    }
    for name, path in folders.items():
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = path


if __name__ == "__main__":
    _declare_packages()
    mode, entry, *numbers = sys.argv[1:]
    if mode == "serve":
        from reflexq.pipelines.sandbox.fork_server import serve

        serve(entry, *map(int, numbers))
    else:
        from reflexq.pipelines.sandbox.child import run_job

        run_job(resolve_name(entry), *map(int, numbers))
