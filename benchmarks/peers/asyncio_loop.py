"""A bare loop that keeps nothing: the limit for one process that calls through the openai SDK."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path

from peers.async_model import Solve, model_at, on_one_loop
from peers.prompts import to_actor, to_reflector
from peers.workload import ACTOR, MAX_TRIALS, REFLECTOR, Case, Runner


def contender(url: str, folder: Path) -> AbstractContextManager[Runner]:
    return on_one_loop(_solver(url))


@asynccontextmanager
async def _solver(url: str) -> AsyncIterator[Solve]:
    async with model_at(url) as ask:

        async def solve(case: Case) -> bool:
            reflection = ""
            for _ in range(MAX_TRIALS):
                answer = await ask(ACTOR, to_actor(case, reflection))
                if answer == case.expected:
                    return True
                reflection = await ask(REFLECTOR, to_reflector(case, answer))
            return False

        yield solve
