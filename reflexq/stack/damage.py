"""Before Redis starts on damaged files: keeps a copy, repairs them, and leaves a report."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from redis import Redis

from reflexq.pipelines.errors import Blocked
from reflexq.stack.inventory import (
    count_contents,
    discard_inventory,
    read_inventory,
    take_inventory,
)
from reflexq.stack.redis_log import mend, survey
from reflexq.workers.settings.environment import Settings

_REPORT = "report.txt"
_UNREPORTED = "untold"


def damaged_folder(settings: Settings) -> Path:
    """Each folder in it is a whole copy of Redis's files, and so holds tasks and lessons."""
    return settings.home / "damaged"


def damaged_copies(settings: Settings) -> list[Path]:
    return sorted(report.parent for report in damaged_folder(settings).glob(f"*/{_REPORT}"))


def mend_if_damaged(settings: Settings, folder: Path, program: str) -> None:
    """Left alone, Redis silently drops a truncated log's end, and refuses other damage."""
    known = read_inventory(folder)
    found = survey(folder, program, known)
    if found.faults:
        lines = [f"Redis's data in {folder} was damaged.", *found.faults]
        if known.contents:
            lines.append(f"When it last stopped, it held {known.contents}.")
        copy = _keep_copy(settings, folder, lines)
        with (copy / _REPORT).open("a") as report:
            report.writelines(f"{line}\n" for line in mend(folder, program, found))
        print((copy / _REPORT).read_text(), _advice(copy), sep="", file=sys.stderr, flush=True)
        discard_inventory(folder)
    take_inventory(folder)


def unreported_damage(settings: Settings, redis: Redis) -> Iterator[str]:
    """Each report of damage is given to one client, once."""
    for marker in sorted(damaged_folder(settings).glob(f"*/{_UNREPORTED}")):
        with suppress(FileNotFoundError):
            report, contents = marker.with_name(_REPORT).read_text(), count_contents(redis)
            marker.unlink()
            yield f"{report}It now holds {contents}.\n{_advice(marker.parent)}"


def _advice(copy: Path) -> str:
    return (
        f"A copy of the files as they were found is kept in {copy}.\n"
        "To redo what a batch has lost, run it again with the same --batch-id."
    )


def _keep_copy(settings: Settings, folder: Path, report: list[str]) -> Path:
    copy = None
    try:
        damaged_folder(settings).mkdir(mode=0o700, exist_ok=True)
        copy = Path(mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=damaged_folder(settings)))
        shutil.copytree(folder, copy / folder.name)
        (copy / _REPORT).write_text("".join(f"{line}\n" for line in report))
        (copy / _UNREPORTED).touch()
    except OSError as error:
        if copy:
            shutil.rmtree(copy, ignore_errors=True)
        raise Blocked(
            f"{' '.join(report)} It is mended only once a copy is kept, and that failed: {error}. "
            f"Make room in {damaged_folder(settings)} and try again. Nothing was changed."
        ) from None
    return copy
