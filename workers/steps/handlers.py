"""What each step does under its lease: the role's work, with memory and the model wired in."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from redis import RedisError

from reflexq.memory.evidence.holdouts import Recall
from reflexq.memory.store.keys import Condition
from reflexq.pipelines import roles
from reflexq.pipelines.common.names import Role
from reflexq.pipelines.context import Context, Host
from reflexq.pipelines.errors import (
    Blocked,
    Interrupted,
    TaskFault,
    TooLong,
    Unavailable,
)
from reflexq.pipelines.gate import Decision, default_decision
from reflexq.pipelines.loop import Step, next_step
from reflexq.pipelines.models.messages import Message
from reflexq.pipelines.models.shedding import Shed
from reflexq.pipelines.prompts.storage import packed
from reflexq.pipelines.records import Run
from reflexq.pipelines.task import as_list
from reflexq.workers.calls.step_calls import StepCalls
from reflexq.workers.ledger.batches.code import stored_function
from reflexq.workers.ledger.leases.slots import take_slot
from reflexq.workers.ledger.runs.claim import Claim
from reflexq.workers.ledger.runs.commit import StepResult, commit
from reflexq.workers.ledger.totals.counters import METRICS, of_recall
from reflexq.workers.settings.environment import Settings
from reflexq.workers.steps.choices import StepChoices
from reflexq.workers.steps.files import locate
from reflexq.workers.steps.memory import StepMemory
from reflexq.workers.steps.teaching import Teaching

log = logging.getLogger(__name__)

Value = TypeVar("Value")


class Handler:
    """Does one claimed step. It raises `Unavailable` for any service that is down, Chroma too."""

    def __init__(self, claim: Claim, memory: StepMemory, settings: Settings) -> None:
        self._claim, self._memory = claim, memory
        recalls = claim.address.step.name == "actor"
        self._no_deletion = memory.no_deletion_from_now(claim) if recalls else None
        self._host = _host_for(claim, settings, self._no_deletion)
        self._choices, self._teaching = StepChoices(claim), Teaching(claim)

    def run(self) -> StepResult:
        claim = self._claim
        step = {
            "actor": self._act,
            "evaluator": self._evaluate,
            "review": self._review,
            "reflector": self._reflect,
            "hidden_check": self._check_hidden,
            "recheck": self._recheck,
        }[claim.address.step.name]
        try:
            return step()
        except (Interrupted, Unavailable, Blocked, TaskFault, RedisError):
            raise
        except Exception as error:
            raise _as_fault(claim, error) from error

    def _act(self) -> StepResult:
        claim, choices = self._claim, self._choices
        # A replayed reply must be credited to the lessons that were in its prompt.
        if noted := claim.journal.entries.get("recall"):
            recall = self._recalled_again(Recall.model_validate_json(noted))
            escalates = "escalates" in claim.journal.entries
        else:
            found = self._memory.recall(claim)
            escalates = choices.escalates(found)
            if (instead := self._memory.scout(claim, found, escalates)) is not None:
                return StepResult(instead)
            recall = choices.shown(found, escalates)
            claim.journal.add_to_next_write(
                "recall", recall.without_texts().model_dump_json(exclude_defaults=True)
            )
            if escalates:
                claim.journal.add_to_next_write("escalates", "1")
        fields = choices.request_fields(recall, escalates)
        context, trial, opening = self._shortening("actor", roles.act, recall, fields)
        trial = (trial if context.shed else recall.noted_on(trial)).replacing(escalated=escalates)
        trial = self._memory.assessed(claim, trial, recall, context.least_logprob)
        run, texts = context.settled(claim.run.with_trial(trial)), dict[str, str]()
        if opening:
            shown = (text for lesson in recall.shown for text in lesson.quotable)
            parts, texts = packed(opening, claim.task, claim.run, shown)
            run = run.replacing(prompts={**run.prompts, context.trial: parts})
        self._memory.note_shown(claim, trial)
        counts = [(METRICS, of_recall(trial))] * claim.options.recalls
        return commit(claim, run, counts, texts, self._no_deletion)

    def _recalled_again(self, noted: Recall) -> Recall:
        """The journal has no texts, so that a deletion need not look for them there."""
        shown = self._memory.with_texts(self._claim, noted.shown)
        return noted.replacing(shown=shown, neighbours=self._memory.recall(self._claim).neighbours)

    def _evaluate(self) -> StepResult:
        claim = self._claim
        context = self._context("evaluator")
        run = self._choices.planned(context.settled(_in_role(claim, roles.evaluate, context)))
        # A person may yet overturn the verdict, so memory waits for theirs.
        if next_step(claim.task, run, claim.options) == Step("review", context.trial):
            self._teaching.tried()
            return commit(claim, run)
        return commit(claim, run, self._teaching.checked(run, run))

    def _review(self) -> StepResult:
        claim = self._claim
        stored = claim.journal.entries.get("decision")
        decision = (
            Decision.model_validate_json(stored) if stored else default_decision(claim.options)
        )
        run = roles.review(self._context("evaluator"), decision)
        # A trial that was reflected on before it came to the gate has already given its evidence.
        owes_evidence = claim.run.trials[-1].reflection is None
        tried = run.replacing(trials=run.trials[: len(claim.run.trials)]) if owes_evidence else None
        run = self._choices.planned(run) if run.trials[-1].passed else run
        return commit(claim, run, self._teaching.checked(run, tried))

    def _reflect(self) -> StepResult:
        claim = self._claim
        try:
            context, reflection, _ = self._shortening("reflector", roles.reflect, Recall())
        except TooLong:
            # The next trial still has the check's feedback.
            return commit(claim, claim.run.amending(reflection=""))
        # Shared before the commit, so that no lesson is lost. A replay writes the same ones again.
        learned, evidence = self._teaching.reflected(reflection.lessons)
        run = claim.run.amending(
            reflection=reflection.text, learned=learned, reflector_tokens=context.tokens
        )
        return commit(claim, context.settled(run), evidence)

    def _check_hidden(self) -> StepResult:
        claim = self._claim
        context = self._context("evaluator", claim.run.up_to_best())
        passed = _in_role(claim, roles.check_hidden, context)
        fields = roles.scored_fields(as_list(claim.task.hidden_check), context)
        return commit(claim, claim.run.replacing(hidden_passed=passed, hidden_fields=fields))

    def _recheck(self) -> StepResult:
        claim = self._claim
        context = self._context("evaluator")
        return commit(claim, *self._teaching.rechecked(_in_role(claim, roles.recheck, context)))

    def _shortening(
        self,
        role: Role,
        work: Callable[[Context], Value],
        recall: Recall,
        actor_fields: Mapping[str, object] = {},
    ) -> tuple[Context, Value, list[Message] | None]:
        """Starts the work again with less in its prompts, for as long as they are too long.

        Also returns the first prompt that was answered.
        """
        claim, opening = self._claim, None
        shed = Shed(int(claim.journal.kept("shed") or 0))
        while True:
            context = self._context(role)
            context.shed, context.actor_fields = shed, actor_fields
            if not shed:
                context.lessons, context.examples = recall.lessons, recall.examples
            try:
                return context, _in_role(claim, work, context), opening or context.opening
            except TooLong:
                opening = opening or context.opening
                if shed == max(Shed):
                    raise
            shed = Shed(shed + 1)
            claim.journal.keep("shed", str(shed))

    def _context(self, role: Role, run: Run | None = None) -> Context:
        claim = self._claim
        return Context(claim.task, claim.options, run or claim.run, role, self._host)


def _host_for(claim: Claim, settings: Settings, no_deletion: Condition | None) -> Host:
    batch, row, step = claim.address
    return Host(
        call_model=StepCalls(claim, settings, no_deletion).replay_or_call,
        journal=claim.journal,
        take_slot=partial(take_slot, claim.lease),
        locate=partial(locate, claim.lease, settings.files),
        function=partial(stored_function, claim.lease.redis, settings, batch, claim.created),
        step=f"{batch} {claim.created} {row} {step.name} {step.trial} {claim.run.retries}",
        allow_unsandboxed=settings.allow_unsandboxed,
    )


def _in_role(claim: Claim, work: Callable[[Context], Value], context: Context) -> Value:
    """A role runs users' code, which can raise anything: even an error from a Redis of its own."""
    try:
        return work(context)
    except (Interrupted, Unavailable, Blocked, TaskFault):
        raise
    except BaseException as error:
        raise _as_fault(claim, error) from error


def _as_fault(claim: Claim, error: BaseException) -> TaskFault:
    """Left to Celery, the error would drop the message, and repair would resend it for ever."""
    log.exception("The step failed.")
    return TaskFault(
        f"The {claim.address.step.name} step failed with {type(error).__name__}: {error}"
    )
