"""Gives each worker a network and a disk of its own, as if it were on another machine.

All of it is made inside new user, network and mount namespaces, so it needs no root, changes
nothing on the host and is gone when the benchmark ends. It needs Linux, util-linux and iproute2.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

HUB = "10.77.0.1"

_INSIDE = "FAULT_BENCHMARK_IS_UNSHARED"
# With ARP, the kernel would notice a cut and report it. Without, both ends need the one address.
_LINK = "address 02:00:00:00:00:01 arp off"
_ON_EMPTY_DISK = 'mount -t tmpfs private "$0" && TMPDIR="$0" exec "$@"'


def leave_the_host() -> None:
    """Runs this same command again in namespaces of its own, and returns there."""
    if _INSIDE not in os.environ:
        path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
        command = ["unshare", "--map-root-user", "--net", "--mount", sys.executable, *sys.argv]
        os.execvpe("unshare", command, os.environ | {_INSIDE: "1", "PATH": path})
    _run("ip link set lo up")
    _run(f"ip address add {HUB}/32 dev lo")


class Machine:
    """A network namespace that one veth pair joins to the hub, where the servers are."""

    def __init__(self, number: int, folder: Path) -> None:
        self._folder, self._link = folder, f"machine{number}"
        self._handle = folder / f"{self._link}.net"
        self._enter = ["nsenter", f"--net={self._handle}"]
        self._handle.touch()
        _run("ip link set lo up", ["unshare", f"--net={self._handle}"])
        pair = f"ip link add name {self._link} type veth peer name uplink netns"
        subprocess.run([*pair.split(), self._handle], check=True)
        for end, (device, inside) in enumerate(self._ends, 1):
            _run(f"ip address add 10.77.{number}.{end}/24 dev {device}", inside)
            _run(f"ip link set {device} {_LINK} up", inside)
        _run(f"ip route add default via 10.77.{number}.1", self._enter)

    @property
    def launcher(self) -> list[str]:
        """Runs a command here. An empty disk covers the folder of the client and the servers."""
        return [*self._enter, "unshare", "--mount", "sh", "-c", _ON_EMPTY_DISK, str(self._folder)]

    @contextmanager
    def cut_off(self) -> Iterator[None]:
        """Every packet, in either direction, is dropped without a word."""
        for device, inside in self._ends:
            _run(f"tc qdisc add dev {device} root blackhole", inside)
        yield
        for device, inside in self._ends:
            _run(f"tc qdisc delete dev {device} root", inside)

    def close(self) -> None:
        _run(f"ip link delete {self._link}")
        subprocess.run(["umount", self._handle], check=True)

    @property
    def _ends(self) -> list[tuple[str, list[str]]]:
        return [(self._link, []), ("uplink", self._enter)]


def _run(command: str, through: Sequence[str] = ()) -> None:
    subprocess.run([*through, *command.split()], check=True)
