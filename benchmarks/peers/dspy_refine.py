"""dspy's Refine, on the threads of `dspy.Parallel`, with no cache and no history."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import dspy
from dspy.clients.engines import LM15Engine
from dspy.lm15 import RouterConfig

from peers.workload import ACTOR, MAX_TRIALS, REFLECTOR, Case, Runner, number_in, right_answer

_PROVIDER = "openai-chat"


class SharedEngine(LM15Engine):
    """Refine copies its model for each try, and each copy would otherwise connect anew."""

    def __deepcopy__(self, _: object) -> Self:
        return self


@contextmanager
def contender(url: str, folder: Path) -> Iterator[Runner]:
    keys, urls = {_PROVIDER: "none"}, {_PROVIDER: url}
    engine = SharedEngine(RouterConfig(api_keys=keys, base_urls=urls, max_connections=1024))

    def model(name: str) -> Any:
        return dspy.LM(f"openai/{name}", engine=engine, cache=False)

    dspy.configure(
        lm=model(REFLECTOR),
        adapter=dspy.JSONAdapter(),
        disable_history=True,
        warn_on_type_mismatch=False,
    )
    actor = dspy.Predict("task -> answer")
    actor.set_lm(model(ACTOR))
    refine = dspy.Refine(actor, N=MAX_TRIALS, reward_fn=_reward, threshold=1)

    def run(cases: Sequence[Case], concurrency: int) -> int:
        parallel = dspy.Parallel(num_threads=concurrency, disable_progress_bar=True)
        results = parallel([(refine, {"task": case.prompt}) for case in cases])
        return sum(one.answer == case.expected for one, case in zip(results, cases, strict=True))

    with closing(engine):
        yield run


def _reward(inputs: dict[str, str], prediction: Any) -> float:
    return float(prediction.answer == right_answer(number_in(inputs["task"])))
