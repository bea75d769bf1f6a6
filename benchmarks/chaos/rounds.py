"""Keeps what each round leaves, so that a campaign can go on from the last round that passed."""

import shutil
from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from chaos.campaign import Fault
from chaos.cluster import Stuck
from chaos.scene import Plan

_SERVERS = ("redis", "chroma")


class Progress(BaseModel):
    plan: Plan
    rounds: int = 0
    seconds: float = 0
    figures: Counter[str] = Counter()
    faults: list[Fault] = []
    memory: set[str] = set()


class Rounds:
    """A round runs in `folder`/running, on a copy of the servers' data from the round before."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder, self._running = folder, folder / "running"
        saved = sorted(folder.glob("passed-*/progress.json"))
        self.progress = (
            Progress.model_validate_json(saved[-1].read_text()) if saved else Progress(plan=plan)
        )
        if self.progress.plan != plan:
            raise Stuck(
                f"{folder} holds another campaign: {self.progress.plan}. Give a new folder."
            )

    def begin(self) -> Path:
        """Discards whatever an interrupted or failed round has left."""
        shutil.rmtree(self._running, ignore_errors=True)
        self._running.mkdir(parents=True)
        for server in _SERVERS if self.progress.rounds else ():
            shutil.copytree(self._passed(self.progress.rounds) / server, self._running / server)
        return self._running

    def keep(self, seconds: float) -> None:
        """Call this once the round has passed, and its servers have stopped."""
        self.progress.rounds += 1
        self.progress.seconds += seconds
        (self._running / "progress.json").write_text(self.progress.model_dump_json())
        self._running.rename(self._passed(self.progress.rounds))
        shutil.rmtree(self._passed(self.progress.rounds - 1), ignore_errors=True)

    def _passed(self, rounds: int) -> Path:
        return self._folder / f"passed-{rounds:04}"
