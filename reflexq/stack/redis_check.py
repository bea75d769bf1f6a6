"""Asks Redis's own checker, and the server itself, how much of a data file they can read."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from reflexq.pipelines.errors import Blocked

_LOG = "appendonly.aof"
_SNAPSHOT_HEADER = re.compile(rb"REDIS\d{4}|VALKEY\d{3}")
_READY = b"ready to accept"


def loadable_bytes(path: Path, program: str) -> int | None:
    """How many of the file's first bytes can be loaded. None if it is of no use at all."""
    size = path.stat().st_size
    if not size or _check(path, program).returncode == 0:
        return size
    # Some versions of the checker refuse sound files, so only the server's refusal counts.
    with _folder_with_only(path) as scratch:
        output = _load(scratch, program)
    if _READY in output.lower():
        return size
    with path.open("rb") as file:
        is_snapshot = _SNAPSHOT_HEADER.match(file.read(9))
    if is_snapshot and re.search(
        rb"handle RDB format version|Wrong signature|Bad file form", output
    ):
        raise incompatible_data(path.parent, program)
    if not re.search(rb"reading|loading|RDB|BUG REPORT", output):
        ending = output[-300:].decode(errors="replace")
        raise Blocked(f"{program} could not check {path}, and nothing was changed. {ending}")
    return _accepted_bytes(path, program)


def unknown_command(folder: Path, program: str) -> re.Pattern[bytes] | None:
    """Finds a garbled name that stops the server. The checker reads only a command's shape."""
    if unknown := re.search(rb"[Uu]nknown command '(.*?)'[, ]", _load(folder, program)):
        return re.compile(rb"\r\n%b(\r\n|\0)" % re.escape(unknown[1]))
    return None


def incompatible_data(folder: Path, program: str) -> Blocked:
    return Blocked(
        f"The data in {folder} is from a newer or another kind of Redis, and {program} cannot read "
        "it. Put the server that wrote it first on PATH. Nothing was changed."
    )


def _accepted_bytes(path: Path, program: str) -> int | None:
    output = _check(path, program).stdout
    if b"Multi Part" in output:
        # Redis 7.0 takes a file for a manifest if any line of it begins with "file".
        with _folder_with_only(path) as scratch:
            (scratch / "manifest").write_text(f"file {_LOG} seq 1 type b\n")
            output = _check(scratch / "manifest", program).stdout
    accepted = re.search(rb"ok_up_to=(\d+)", output)
    return int(accepted[1]) if accepted else None


def _check(path: Path, program: str) -> "subprocess.CompletedProcess[bytes]":
    """The server acts as a checker when it is run by that checker's name."""
    name = "redis-check-rdb" if path.suffix == ".rdb" else "redis-check-aof"
    return subprocess.run([name, str(path)], executable=program, capture_output=True)


def _load(folder: Path, program: str) -> bytes:
    """What a server says as it loads this folder's files. It opens no port, and is stopped."""
    command = [program, "--port", "0", "--unixsocket", "trial.sock", "--save", ""]
    command += ["--appendonly", "yes", "--aof-load-truncated", "no"]
    output = []
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server:
        for line in server.stdout or ():
            output.append(line)
            if _READY in line.lower():
                server.terminate()
    return b"".join(output)


@contextmanager
def _folder_with_only(path: Path) -> Iterator[Path]:
    """A folder in which this file is the only log."""
    with TemporaryDirectory() as scratch:
        Path(scratch, _LOG).symlink_to(path)
        yield Path(scratch)
