"""What sandboxed code may read: Python, its installed packages and the system's libraries."""

import os
import site
import sys
import sysconfig
from functools import cache

_SYSTEM = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
)


@cache
def package_folders() -> list[str]:
    """Not `sys.path`, to which an editable install adds the user's own project."""
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [folder for folder in (*user, *site.getsitepackages()) if os.path.isdir(folder)]


@cache
def readable_paths() -> list[str]:
    """Not `sys.prefix`: a virtual environment can be the user's project folder itself."""
    python = (sysconfig.get_path("stdlib"), os.path.join(sys.base_exec_prefix, "lib"))
    paths = (*python, *package_folders(), *_SYSTEM)
    return sorted({os.path.realpath(path) for path in paths if os.path.exists(path)})
