"""What one sandboxed process may use, and the ways to isolate it."""

from typing import NamedTuple

LANDLOCK = "landlock+seccomp"
SEATBELT = "sandbox-exec"

MB = 1 << 20


class Limits(NamedTuple):
    cpu_seconds: float = 10
    memory_mb: int = 1024
    disk_mb: int = 64
    files: int = 2000
    open_files: int = 128
    threads: int = 200
    output_mb: int = 1

    @property
    def wall_seconds(self) -> float:
        """For code that sleeps or is stuck. Time spent waiting for a core does not count."""
        return 2 * self.cpu_seconds + 2
