"""What a user does while the faults land: sends waves, corrects answers and deletes batches."""

import time
from contextlib import suppress
from functools import partial
from random import Random
from typing import NamedTuple

from chaos.cluster import in_background, wait_for
from chaos.scene import Scene
from reflexq import Batch, Conflict, InputError
from reflexq.workers.ledger.keys import batch_key

_CORRECTED_SHARE, _FEWEST_CORRECTED = 0.01, 9
_UNDO_EVERY = 3


class Correction(NamedTuple):
    answer: str
    is_undone: bool


class User:
    """It keeps a note of each thing that it was told had been done."""

    def __init__(self, scene: Scene, random: Random) -> None:
        self.corrections: dict[int, Correction] = {}
        """By job."""
        self.deletions: dict[str, float] = {}
        """When each secret's deletion returned."""
        self._scene, self._random = scene, random
        self._work = [in_background(job) for job in (self._send, self._correct, self._delete)]

    def finish(self) -> None:
        for work in self._work:
            work.result()

    def _send(self) -> None:
        self._scene.submit(self._scene.workload.waves, batch_api=True)

    def _correct(self) -> None:
        scene, name = self._scene, self._scene.workload.direct
        batch, jobs = scene.client.batch(name), scene.workload.batches[name]
        count = max(_FEWEST_CORRECTED, round(_CORRECTED_SHARE * len(jobs)))
        for turn in range(count):
            scene.await_share(0.7 * (turn + 1) / count)
            # Every other one is of a task that is still under way, and races with its steps.
            ended = map(int, scene.redis.hkeys(batch_key(name, "outcomes")))
            rows = (turn % 2 and scene.steps()) or ended
            if fresh := sorted({jobs[row].number for row in rows} - self.corrections.keys()):
                self._correct_one(batch, self._random.choice(fresh), turn % _UNDO_EVERY == 0)

    def _correct_one(self, batch: Batch, job: int, is_undone: bool) -> None:
        answer = f"mended{job}"
        wait_for("a correction", partial(_unless_refused, Conflict, batch.correct, job, answer))
        if is_undone:
            wait_for("an undo", partial(_unless_refused, Conflict, batch.undo, job))
        self.corrections[job] = Correction(answer, is_undone)

    def _delete(self) -> None:
        """One batch that has finished, and one that is cancelled with steps under way."""
        scene = self._scene
        for name, after, until in zip(scene.workload.doomed, (0, 0.3), (1, 0.5), strict=True):
            scene.await_share(after)
            batch, secret = scene.submit(name), scene.workload.secret_of(name)
            # This proves the search by which the audit looks for it afterwards.
            wait_for("a secret to reach Redis's files", partial(scene.files_holding, secret))
            scene.await_share(until, name)
            batch.cancel()
            wait_for("a deletion", partial(_unless_refused, InputError, batch.delete, lessons=True))
            self.deletions[secret] = time.time()


def _unless_refused(refusal, action, *arguments, **keywords) -> bool:
    with suppress(refusal):
        action(*arguments, **keywords)
        return True
    return False
