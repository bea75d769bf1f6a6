"""Checks the files that Redis keeps its data in, and cuts damaged ones back to what it can load.

From version 7 they are a snapshot and the logs that follow it, listed in a manifest.
Version 6 has a single log.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from reflexq.stack.inventory import LOG_FOLDER, Inventory, checksum
from reflexq.stack.redis_binary import major_version
from reflexq.stack.redis_check import incompatible_data, loadable_bytes, unknown_command

_SINGLE = "appendonly.aof"
_MANIFEST = "appendonly.aof.manifest"
_ENTRY = re.compile(r"file (appendonly\.aof[\w.]*) seq \d+ type ([bih])(?: \w+ \d+)*\n")
_PART = re.compile(r"appendonly\.aof(?:\.(\d+)\.(base\.rdb|base\.aof|incr\.aof))?")
# The snapshot that a new Redis begins with holds nothing.
_EMPTY_SNAPSHOT = "appendonly.aof.1.base.rdb"
_ALL_LOST = "The writes that follow it mean nothing alone, so Redis starts empty."


@dataclass
class Survey:
    faults: list[str] = field(default_factory=list)
    """A sentence or two on each, for the user."""
    keep: dict[Path, int] = field(default_factory=dict)
    """The files to load, in order, and how many bytes of each."""


def survey(folder: Path, program: str, known: Inventory) -> Survey:
    """Changes nothing."""
    logs, found = folder / LOG_FOLDER, Survey()
    present = [path.name for path in logs.glob("*") if _PART.fullmatch(path.name)]
    if present and major_version(program) < 7:
        raise incompatible_data(folder, program)
    if not present and (folder / _SINGLE).exists():
        parts = [folder / _SINGLE]
    else:
        parts = [logs / name for name in _parts(logs, present, known, found.faults)]
    for path in parts:
        size, fault = _usable(path, program, known)
        if fault:
            found.faults.append(fault)
        if size is not None:
            found.keep[path] = size
        is_whole = size == _size(path) >= known.sizes.get(path.name, 0)
        if not is_whole and path.name != _EMPTY_SNAPSHOT:
            # Later writes, made on top of a gap, would leave batches that cannot be read.
            later = sum(map(_size, parts[parts.index(path) + 1 :]))
            if later and _is_incremental(path.name):
                found.faults.append(f"The {later:,} bytes of writes in later files are lost too.")
            break
    return found


def mend(folder: Path, program: str, found: Survey) -> Iterator[str]:
    """Leaves what the survey would keep. Yields any further loss that loading it shows."""
    _keep_only(folder, found.keep)
    while command := unknown_command(folder, program):
        path, start = next(
            (path, at.start()) for path in found.keep if (at := command.search(path.read_bytes()))
        )
        before = sum(found.keep.values())
        _truncate(path, start)
        kept = list(found.keep)[: list(found.keep).index(path)]
        found.keep = {one: found.keep[one] for one in kept} | {
            path: loadable_bytes(path, program) or 0
        }
        _keep_only(folder, found.keep)
        lost = before - sum(found.keep.values())
        yield f"A command in {path.name} is garbled. The {lost:,} bytes from there on are lost."


def _parts(logs: Path, present: list[str], known: Inventory, faults: list[str]) -> list[str]:
    """The files that make up the data, whether or not the manifest and the disk still have them."""
    manifest = logs / _MANIFEST
    text = manifest.read_text(errors="replace") if manifest.exists() else ""
    entries = {name: kind for name, kind in _ENTRY.findall(text) if _PART.fullmatch(name)}
    listed = [name for name, kind in entries.items() if kind != "h"]
    # A crash in a rewrite can leave a new snapshot, or an empty log, that was never listed.
    unlisted = [name for name in present if name not in entries and _size(logs / name)]
    newest = max(map(_sequence, filter(_is_incremental, present)), default=0)
    is_outdated = newest > max(map(_sequence, filter(_is_incremental, known.sizes)), default=0)
    recorded = [] if is_outdated else [name for name in known.sizes if name not in entries]

    def snapshots(names: list[str]) -> list[str]:
        return sorted((name for name in names if not _is_incremental(name)), key=_sequence)[-1:]

    snapshot = snapshots(listed) or snapshots(unlisted) or snapshots(recorded)
    last = max(map(_sequence, filter(_is_incremental, listed)), default=0)
    gone = [name for name in recorded if _sequence(name) > last and known.sizes[name]]
    later = sorted(set(filter(_is_incremental, [*listed, *unlisted, *gone])), key=_sequence)
    if not snapshot and later and _sequence(later[0]) > 1:
        snapshot = [f"appendonly.aof.{_sequence(later[0])}.base.rdb"]
    parts = [*snapshot, *later]
    is_garbled = _ENTRY.sub("", text) or len(entries) != text.count("\n")
    if is_garbled or parts != listed or (manifest.exists() and not listed):
        how = "is damaged or incomplete" if manifest.exists() else "is missing"
        faults.append(f"{_MANIFEST} {how}, so the list of files was made again.")
    return parts


def _usable(path: Path, program: str, known: Inventory) -> tuple[int | None, str | None]:
    """How much of the file can be loaded, if any, and what is wrong with it."""
    name, size = path.name, _size(path)
    most = max(size, known.sizes.get(name, 0))
    good = loadable_bytes(path, program) if path.exists() else None
    is_snapshot = path.parent.name == LOG_FOLDER and not _is_incremental(name)
    if good is None or (is_snapshot and (good < most or not size)):
        lost = "It held no data." if name == _EMPTY_SNAPSHOT else _ALL_LOST
        if not is_snapshot:
            lost = f"All of its {f'{most:,} bytes of ' if most else ''}writes are lost."
        return None, f"{name} is {'damaged' if path.exists() else 'missing'}. {lost}"
    if good < most:
        extent = f"{most - good:,} of its {most:,} bytes"
        if name not in known.sizes:
            extent = f"its last {most - good:,} bytes, and whatever followed them"
        return good, f"{name} was cut short or damaged. The latest writes are lost: {extent}."
    length, crc = known.checksums.get(name, (0, 0))
    if checksum(path, length) != crc:
        return good, f"{name} changed while Redis was stopped, so a stored value may be wrong."
    return good, None


def _keep_only(folder: Path, keep: dict[Path, int]) -> None:
    logs = folder / LOG_FOLDER
    for path in {folder / _SINGLE, *logs.glob("*")} - keep.keys():
        path.unlink(missing_ok=True)
    for path, size in keep.items():
        _truncate(path, size)
    if names := [path.name for path in keep if path.parent == logs]:
        lines = (
            f"file {name} seq {_sequence(name)} type {'i' if _is_incremental(name) else 'b'}\n"
            for name in names
        )
        (logs / _MANIFEST).write_text("".join(lines))


def _truncate(path: Path, size: int) -> None:
    with path.open("r+b") as file:
        file.truncate(size)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_incremental(name: str) -> bool:
    return name.endswith(".incr.aof")


def _sequence(name: str) -> int:
    part = _PART.fullmatch(name)
    return int(part[1] or 1) if part else 0
