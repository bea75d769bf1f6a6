"""inspect_ai, set up as its manual advises for throughput: no display and no live log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.scorer import match
from inspect_ai.solver import Generate, TaskState, solver

from peers.prompts import to_actor, to_reflector
from peers.workload import ACTOR, MAX_TRIALS, REFLECTOR, Case, Runner


@contextmanager
def contender(url: str, folder: Path) -> Iterator[Runner]:
    def run(cases: Sequence[Case], concurrency: int) -> int:
        def model(name: str) -> Any:
            config = GenerateConfig(max_connections=concurrency)
            return get_model(
                f"openai-api/scripted/{name}", config=config, base_url=url, api_key="none"
            )

        task = inspect_ai.Task(
            dataset=[Sample(case.prompt, target=case.expected, id=case.number) for case in cases],
            solver=_reflexion({case.number: case for case in cases}.__getitem__),
            scorer=match("exact"),
        )
        [log] = inspect_ai.eval(
            task,
            model=model(ACTOR),
            model_roles={REFLECTOR: model(REFLECTOR)},
            max_samples=concurrency,
            display="none",
            log_dir=str(folder),
            log_realtime=False,
            score_display=False,
        )
        return round(log.results.scores[0].metrics["accuracy"].value * len(cases))

    yield run


@solver
def _reflexion(case_of: Any) -> Any:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        case, reflection = case_of(state.sample_id), ""
        for _ in range(MAX_TRIALS):
            state.output = await get_model().generate(to_actor(case, reflection))
            if state.output.completion == case.expected:
                break
            asked = to_reflector(case, state.output.completion)
            reflection = (await get_model(role=REFLECTOR).generate(asked)).completion
        return state

    return solve
