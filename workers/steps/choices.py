"""Applies the batch's choices to one step: what it is shown, who answers it, and what follows."""

from functools import cached_property
from random import Random
from typing import Any

from reflexq.memory.evidence.choices import TALLY_FIELDS, Chooser, Tallies, read_tallies
from reflexq.memory.evidence.holdouts import Recall, hold_out
from reflexq.memory.evidence.retries import needs_a_second_opinion, plan_after
from reflexq.memory.labels import are_numbers, label_set_key, takes_a_label
from reflexq.pipelines.checks import is_unchecked, judges_content, references
from reflexq.pipelines.records import Run
from reflexq.pipelines.strategies.variants import SAMPLING_TEMPERATURE
from reflexq.pipelines.task import as_list
from reflexq.workers.ledger.keys import batch_key
from reflexq.workers.ledger.runs.claim import Claim

_FIELDS = ("label_sets", "given_options", *TALLY_FIELDS)


class StepChoices:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim

    def escalates(self, found: Recall) -> bool:
        """The first model gets one more trial if a nearer example has come since its last."""
        run, options = self._claim.run, self._claim.options
        if run.plan.retry != "escalate" or not options.escalate_to:
            return False
        last = run.trials[-1]
        if last.unchecked or last.escalated or not has_a_spare_trial(self._claim):
            return True
        nearest = [one.id for one in found.shown if one.kind == "example"][:1]
        return all(example in last.examples for example in nearest)

    def shown(self, found: Recall, escalates: bool) -> Recall:
        """The evidence is about the first model, so the stronger one is shown everything."""
        claim = self._claim
        if escalates or not (found.shown and claim.options.withhold):
            return found
        # A task's own lesson would measure only that it remembers itself.
        measures = claim.options.shares_lessons and not found.self_taught
        chooser, checks = self._chooser("shown", measures), as_list(claim.task.check)
        # Examples improve the content, so by a check of form they would seem to be a waste.
        is_form_only = not (is_unchecked(checks) or judges_content(checks))
        keeps_examples = is_form_only or self._was_given("examples")
        return hold_out(
            found, chooser, is_retry=bool(claim.run.trials), keeps_examples=keeps_examples
        )

    def request_fields(self, recall: Recall, escalates: bool) -> dict[str, object]:
        """What the user set for the actor stands, except for the model of an escalated trial."""
        options, fields = self._claim.options, dict[str, object]()
        if recall.neighbours:
            fields["logprobs"] = True
        if self._claim.run.plan.retry == "resample":
            fields["temperature"] = SAMPLING_TEMPERATURE
        given = options.request_for("actor")
        fields = {name: value for name, value in fields.items() if name not in given}
        return fields | {"model": options.escalate_to} if escalates else fields

    def planned(self, run: Run) -> Run:
        """The run, with what is to follow its latest trial."""
        options, trial = self._claim.options, run.trials[-1]
        if options.strategy != "auto" and not options.escalate_to:
            return run
        if needs_a_second_opinion(run, options):
            # Its pass says nothing of the content, so it is set aside like an unchecked answer.
            trial = trial.replacing(passed=None, score=None, form_only=False, unchecked=True)
            run = run.replacing(trials=[*run.trials[:-1], trial])
        if trial.passed and not (len(run.trials) > 1 and options.learns_from_fixes):
            return run
        if trial.passed and self._was_given("contrast"):
            return run.amending(plan=None)
        # A task that has failed one experiment gets the best known choice next.
        explores = options.withhold and not options.freeze_memory and not self._was_explored(run)
        chooser = self._chooser("plan", explores)
        return run.amending(plan=plan_after(run, options, chooser, self._is_guess(trial.is_label)))

    def _is_guess(self, is_label: bool) -> bool:
        """Whether all that a failure can tell the model is to try another label."""
        task, checks = self._claim.task, as_list(self._claim.task.check)
        if not takes_a_label(task) or checks[0].get("feedback"):
            return False
        if self._was_given("max_trials"):
            return False
        is_known = is_label and not are_numbers(references(checks) or ["label"])
        return is_known or label_set_key(task) in (self._stored["label_sets"] or "").split()

    def _was_explored(self, run: Run) -> bool:
        draws = (draw for trial in run.trials if trial.plan for draw in trial.plan.draws.items())
        return any(draw.used == self._tallies[aid].is_dropped for aid, draw in draws)

    def _was_given(self, option: str) -> bool:
        return option in (self._stored["given_options"] or "").split()

    def _chooser(self, purpose: str, explores: bool) -> Chooser:
        is_checked = not is_unchecked(as_list(self._claim.task.check))
        return Chooser(self._tallies, random_for(self._claim, purpose), explores and is_checked)

    @cached_property
    def _tallies(self) -> Tallies:
        return read_tallies(self._stored)

    @cached_property
    def _stored(self) -> dict[str, str | None]:
        values: Any = self._claim.lease.redis.hmget(batch_key(self._claim.address.batch), _FIELDS)
        return dict(zip(_FIELDS, values, strict=True))


def has_a_spare_trial(claim: Claim) -> bool:
    """Whether one is left after the trial that is about to begin."""
    return len(claim.run.trials) - claim.run.earlier_trials + 1 < claim.options.max_trials


def random_for(claim: Claim, purpose: str) -> Random:
    """The same draws if the step is repeated, and in any batch that has the same seed."""
    batch, row, step = claim.address
    seed = claim.options.seed
    return Random(f"{batch if seed is None else seed} {row} {step.trial} {purpose}")
