"""Watches the ledger from outside the workers, and remembers what a crash might make it forget."""

import re
import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

from chaos.cluster import OUR_NAME
from chaos.workload import SERIAL, Workload

_WRITE = re.compile(
    r'\+(\S+) \[0 lua\] "HSET\w*" "reflexq:batch:(\w+):run:(\d+)(:journal|" "began)"'
)


class Witness:
    """Reads Redis's MONITOR, which shows each command that the ledger's scripts run.

    A reply counts as recorded once a script has written its serial number. One that comes too late
    for its lease is only an argument to a script, which writes none of it.
    """

    def __init__(self, url: str, workload: Workload) -> None:
        self.recorded: set[int] = set()
        self.begun: dict[int, float] = {}
        """When each job was first claimed."""
        self.is_watching = False
        self._url, self._workload = urlsplit(url), workload
        self._closed = False
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed = True

    def _watch(self) -> None:
        while not self._closed:
            with suppress(OSError):
                self._follow()
            self.is_watching = False
            time.sleep(0.02)

    def _follow(self) -> None:
        """On a bare socket: a task is hundreds of lines, and a client would parse them all."""
        greeting = f"AUTH {self._url.password}\r\nCLIENT SETNAME {OUR_NAME}\r\nMONITOR\r\n"
        with socket.create_connection((self._url.hostname, self._url.port)) as link:
            link.sendall(greeting.encode())
            with link.makefile("rb") as lines:
                self.is_watching = all(lines.readline() == b"+OK\r\n" for _ in range(3))
                for line in lines if self.is_watching else ():
                    if b' lua] "HSET' in line:
                        self._note(line.decode())

    def _note(self, line: str) -> None:
        if not (write := _WRITE.match(line)):
            return
        when, batch, row, what = write.groups()
        if what == ":journal":
            self.recorded.update(map(int, SERIAL.findall(line)))
        else:
            self.begun.setdefault(self._workload.batches[batch][int(row)].number, float(when))
