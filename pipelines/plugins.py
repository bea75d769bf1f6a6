"""Loads what the operator has added: modules, Python files, files of services, and entry points."""

import hashlib
import sys
import threading
from collections.abc import Iterable
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from reflexq.pipelines.errors import InputError

GROUP = "reflexq.plugins"

_loaded: set[str] = set()
_lock = threading.RLock()


def is_file(plugin: str) -> bool:
    return plugin.endswith((".py", ".toml"))


def load_plugins(named: Iterable[str]) -> None:
    """Each is loaded once in a process. Raises `InputError`."""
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
        from reflexq.pipelines.services import load_services  # Slow to import, and seldom used.

        load_services(Path(plugin))
    elif plugin.endswith(".py"):
        _load_file(Path(plugin))
    else:
        import_module(plugin)


def _load_file(path: Path) -> None:
    imported = (module for name, module in sys.modules.copy().items() if name != "__main__")
    if any(getattr(module, "__dict__", {}).get("__file__") == str(path) for module in imported):
        return
    # Under a name of its own, which can shadow no library.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InputError("it is not a Python file.")
    sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
