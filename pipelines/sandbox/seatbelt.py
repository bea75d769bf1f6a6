"""Isolation on macOS, where the system's `sandbox-exec` confines a process as it starts."""

import os
import sys

from reflexq.pipelines.sandbox.visible import readable_paths

_PROFILE = """
(version 1)
(deny default)
(allow process-exec (subpath (param "PYTHON")) (literal (param "EXECUTABLE")))
(allow signal process-info* (target self))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "kern.os")
    (sysctl-name "kern.hostname" "kern.version" "kern.usrstack64"))
(allow file-read-metadata)
(allow file-read* (literal "/"))
(allow file-read* file-write-data (literal "/dev/null"))
(allow file-read* file-write* (subpath (param "SCRATCH")))
(deny file-link)
"""
_SYSTEM = ("/System/Library", "/System/Volumes/Preboot/Cryptexes", "/private/var/db/dyld")
_HOMEBREW = ("/opt/homebrew/Cellar", "/usr/local/Cellar")


def wrap(command: list[str], scratch: str) -> list[str]:
    """The command under `sandbox-exec`. Paths go as parameters, so none needs quoting."""
    python, executable = os.path.realpath(sys.base_prefix), os.path.realpath(command[0])
    pipelines = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    framework = [python] if ".framework/" in python else []
    paths = [*readable_paths(), *_SYSTEM, *_HOMEBREW, *framework, executable, pipelines]
    readable = {f"READ{number}": path for number, path in enumerate(paths)}
    rules = [
        f'(allow file-read* file-map-executable (subpath (param "{name}")))' for name in readable
    ]
    parameters = {"PYTHON": python, "EXECUTABLE": executable, "SCRATCH": scratch, **readable}
    options = [f"-D{name}={path}" for name, path in parameters.items()]
    profile = "\n".join([_PROFILE, *rules])
    return ["/usr/bin/sandbox-exec", "-p", profile, *options, executable, *command[1:]]
