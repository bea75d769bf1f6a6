"""How a step went, for Flower and traces. It quotes nothing from the task."""

from dataclasses import dataclass

from reflexq.pipelines.loop import Step, Stop
from reflexq.workers.ledger.runs.commit import StepResult

_VERDICTS = {True: "passed", False: "failed", None: "has no check"}


@dataclass
class StepReport:
    outcome: str = "given back"
    failure: str | None = None
    """The class of the error that stopped the step."""
    ending: Stop | None = None
    """How the task ended, if this step ended it."""

    def add_result(self, step: Step, result: StepResult) -> None:
        if (run := result.run) is None:
            return
        self.outcome, self.ending = "done", result.ending
        if step.name in ("evaluator", "review") and not run.error:
            self.outcome = f"the answer {_VERDICTS[run.trials[-1].passed]}"
