"""Claims a step, has it done, and deals with each way in which that can go wrong."""

import logging
import time
from collections.abc import Callable

from redis import Redis, RedisError

from reflexq.pipelines.errors import Blocked, Interrupted, TaskFault, Unavailable
from reflexq.pipelines.loop import after_fault
from reflexq.workers.calls.waves.parking import Parked
from reflexq.workers.ledger.admission.headroom import watch_room
from reflexq.workers.ledger.batches.ledger import Ledger
from reflexq.workers.ledger.keys import Address
from reflexq.workers.ledger.leases.lease import Halted, LeaseLost, Leases
from reflexq.workers.ledger.runs.claim import Claim, claiming
from reflexq.workers.ledger.runs.commit import StepResult, commit
from reflexq.workers.ledger.totals.status import cause_of
from reflexq.workers.settings.environment import Settings
from reflexq.workers.steps.corrections import teach_corrections
from reflexq.workers.steps.files import discard_unused
from reflexq.workers.steps.handlers import Handler
from reflexq.workers.steps.isolation import ISOLATE_AT, run_isolated
from reflexq.workers.steps.memory import StepMemory
from reflexq.workers.steps.outages import wait_before_retry
from reflexq.workers.telemetry.logs import log_as_json, logging_ids
from reflexq.workers.telemetry.report import StepReport
from reflexq.workers.telemetry.tracing import trace_id, tracer, tracing_step

log = logging.getLogger(__name__)

_SWEEP_EVERY_SECONDS = 3600


class Steps:
    def __init__(self, redis: Redis, settings: Settings, *, is_isolated: bool = False) -> None:
        self.redis = redis
        self.leases = Leases(redis, settings.lease_seconds)
        self.memory = StepMemory(redis, settings)
        self._settings = settings
        self._is_isolated = is_isolated
        self._next_sweep = 0.0

    def perform(
        self, address: Address, on_claim: Callable[[Claim, StepReport], None]
    ) -> list[Address]:
        """Runs the step if it is still wanted. Returns the steps to publish next."""
        with claiming(self.leases, address) as claim:
            if claim is None:
                return []
            report = StepReport()
            on_claim(claim, report)
            return self.run_claimed(claim, report)

    def tend(self) -> None:
        """Call this every second."""
        watch_room(self.redis)
        teach_corrections(self.redis, only_abandoned=True)
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_EVERY_SECONDS
            discard_unused(self._settings.files)

    def run_claimed(self, claim: Claim, report: StepReport) -> list[Address]:
        """Commits the step or gives its lease back, and says in the report how it went."""
        (batch, _, step), trace = claim.address, f"{trace_id(claim):032x}"
        with logging_ids(
            batch=batch, task=claim.task.id, step=step.name, trial=step.trial, trace_id=trace
        ):
            if claim.crashes >= ISOLATE_AT and not self._is_isolated:
                return self._handling_errors(self._run_in_child, claim, report)
            with tracing_step(claim, report):
                return self._handling_errors(self._run_here, claim, report)

    def _handling_errors(
        self, work: Callable[[Claim, StepReport], StepResult], claim: Claim, report: StepReport
    ) -> list[Address]:
        (batch, _, step), result = claim.address, StepResult([])
        try:
            result = work(claim, report)
        except TaskFault as error:
            _report_error(report, error)
            result = commit(claim, after_fault(claim.run, step, str(error), claim.options))
        except Blocked as error:
            _report_error(report, error, "Pausing the batch. ")
            Ledger(self.redis).pause(batch, str(error), cause_of(error))
            claim.lease.defer(0)
        except Parked as parked:
            report.outcome, result = "waits for a wave", StepResult(parked.next_steps)
        except Halted:
            claim.lease.defer(0)
        except LeaseLost as error:
            _report_error(report, error, "The lease ran out, and another worker has the step.")
        except (Interrupted, RedisError) as error:
            _report_error(report, error)
            claim.lease.defer(1)
        report.add_result(step, result)
        return result.next_steps

    def _run_here(self, claim: Claim, report: StepReport) -> StepResult:
        try:
            return Handler(claim, self.memory, self._settings).run()
        except Unavailable as error:
            _report_error(report, error)
            claim.lease.defer(wait_before_retry(error, claim.failures.count(error), claim.options))
            return StepResult([])

    def _run_in_child(self, claim: Claim, report: StepReport) -> StepResult:
        return StepResult(run_isolated(_as_child, claim, report, self._settings))


def _as_child(claim: Claim, report: StepReport, settings: Settings) -> list[Address]:
    log_as_json()
    next_steps = Steps(claim.lease.redis, settings, is_isolated=True).run_claimed(claim, report)
    if spans := tracer():
        spans.flush()
    return next_steps


def _report_error(report: StepReport, error: Exception, remark: str = "") -> None:
    report.failure = type(error).__name__
    log.warning("%s%s", remark, error)
