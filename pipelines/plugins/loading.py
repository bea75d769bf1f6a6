"""Loads what the operator has added: modules, Python files, files of services, and entry points."""

import hashlib
import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from reflexq.pipelines.errors import InputError

GROUP = "reflexq.plugins"
SCRIPT_ARGUMENTS = "REFLEXQ_SCRIPT_ARGUMENTS"
"""The `sys.argv` of a script that is its own plugin, as the local stack's processes get it."""

_loaded: set[str] = set()
_lock = threading.RLock()
# For each plugin that is being loaded, the other threads that were there before it.
_earlier_threads: list[set[threading.Thread]] = []


class _EndOfDefinitions(BaseException):
    """Not an `Exception`, which the script might catch."""


def end_plugin_here() -> None:
    """A plugin is loaded only as far as its first use of a client.

    What follows is a script's own work. A worker that did it would submit the batch again, and
    then wait for itself.
    """
    if any(threading.current_thread() not in others for others in _earlier_threads):
        raise _EndOfDefinitions


def is_running_script(plugin: str) -> bool:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return script is not None and os.path.realpath(script) == plugin


def is_file(plugin: str) -> bool:
    return plugin.endswith((".py", ".toml"))


def load_plugins(named: Iterable[str]) -> None:
    """Each plugin is loaded once in a process. Raises `InputError`."""
    with _lock:
        for plugin in (*(point.module for point in entry_points(group=GROUP)), *named):
            if plugin not in _loaded:
                # Marked first, since a plugin that makes a client would otherwise load for ever.
                _loaded.add(plugin)
                try:
                    _load(plugin)
                except Exception as error:
                    _loaded.remove(plugin)
                    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
                    raise InputError(f"Cannot load the plugin {plugin}: {kind}{error}") from error


def _load(plugin: str) -> None:
    if plugin.endswith(".toml"):
        from reflexq.pipelines.plugins.services import (
            load_services,  # Slow to import, and seldom used.
        )

        load_services(Path(plugin))
    elif plugin.endswith(".py"):
        _load_file(Path(plugin))
    else:
        with _definitions_only():
            import_module(plugin)


def _load_file(path: Path) -> None:
    files = (getattr(one, "__dict__", {}).get("__file__") for one in sys.modules.copy().values())
    if is_running_script(str(path)) or str(path) in files:
        return
    # Under a name of its own, which can shadow no library.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InputError("it is not a Python file.")
    sys.modules[name] = module_from_spec(spec)
    try:
        with _definitions_only():
            spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise


@contextmanager
def _definitions_only() -> Iterator[None]:
    own_arguments = sys.argv
    sys.argv = json.loads(os.environ.get(SCRIPT_ARGUMENTS, "null")) or own_arguments
    _earlier_threads.append(set(threading.enumerate()) - {threading.current_thread()})
    try:
        with suppress(_EndOfDefinitions):
            yield
    finally:
        _earlier_threads.pop()
        sys.argv = own_arguments
