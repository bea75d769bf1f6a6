"""Runs one step under its lease: the role's work, with memory and the model wired in."""

import logging
from collections.abc import Mapping
from typing import Any

from redis import Redis, RedisError

from reflexq.memory.withholding import Recall
from reflexq.pipelines import roles
from reflexq.pipelines.calls import Caller
from reflexq.pipelines.checks import CheckContext
from reflexq.pipelines.errors import Blocked, Misconfigured, TaskFault, Unavailable
from reflexq.pipelines.loop import after_fault
from reflexq.pipelines.options import ModelRole
from reflexq.pipelines.records import Reply
from reflexq.pipelines.text import well_formed
from reflexq.workers.blame import complete_or_blame
from reflexq.workers.leases import Address, Lease, LeaseLost, Leases
from reflexq.workers.ledger import Ledger
from reflexq.workers.outages import wait_before_retry
from reflexq.workers.pairing import endpoint_for
from reflexq.workers.settings import Settings
from reflexq.workers.sharing import Sharing
from reflexq.workers.status import PauseCause

log = logging.getLogger(__name__)


class Steps:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self.redis = redis
        self.leases = Leases(redis, settings.lease_seconds)
        self.sharing = Sharing(redis, settings)
        self._settings = settings
        self._checks = CheckContext(allow_unsandboxed=settings.allow_unsandboxed)

    def perform(self, address: Address) -> list[Address]:
        """Run the step if it is still wanted. Returns the steps to publish next."""
        with self.leases.claim(address) as lease:
            if lease is None:
                return []
            try:
                return self._work_or_wait(lease)
            except TaskFault as error:
                log.warning("%s: %s", address, error)
                return lease.commit(after_fault(lease.run, address.step, str(error), lease.options))
            except Blocked as error:
                log.warning("%s: pausing the batch. %s", address, error)
                cause: PauseCause = "options" if isinstance(error, Misconfigured) else "service"
                Ledger(self.redis).pause(address.batch, str(error), cause)
                lease.defer(0)
            except LeaseLost:
                log.warning("%s: the lease ran out, and another worker has the step.", address)
            return []

    def _work_or_wait(self, lease: Lease) -> list[Address]:
        work = {
            "actor": self._act,
            "evaluator": self._evaluate,
            "reflector": self._reflect,
            "hidden_check": self._check_hidden,
        }[lease.address.step.name]
        try:
            return work(lease)
        except Unavailable as error:
            log.warning("%s: %s", lease.address, error)
            lease.defer(wait_before_retry(error, lease.failing(str(error)), lease.options))
            return []
        except (LeaseLost, Blocked, TaskFault, RedisError):
            raise
        except Exception as error:
            # Celery would drop the message, and repair would then bring the step back for ever.
            log.exception("%s failed.", lease.address)
            cause = well_formed(f"{type(error).__name__}: {error}")
            raise TaskFault(f"The {lease.address.step.name} step failed with {cause}") from error

    def _act(self, lease: Lease) -> list[Address]:
        # A reply that is replayed must be credited to the lessons that it was bought with.
        if noted := lease.journal.get("recall"):
            recall = Recall.model_validate_json(noted)
        else:
            recall = self.sharing.recall(lease)
            if (instead := self.sharing.scout(lease, recall)) is not None:
                return instead
            lease.note("recall", recall.model_dump_json(exclude_defaults=True))
        ask = self._caller(lease, "actor")
        trial = roles.act(
            lease.task, lease.run, lease.options, recall.lessons, ask, recall.examples
        )
        return lease.commit(
            lease.run.with_trial(recall.noted_on(trial.replacing(tokens=ask.tokens)))
        )

    def _evaluate(self, lease: Lease) -> list[Address]:
        run = roles.evaluate(lease.task, lease.run, self._checks)
        return lease.commit(run, self.sharing.checked(lease, run))

    def _reflect(self, lease: Lease) -> list[Address]:
        ask = self._caller(lease, "reflector")
        reflection = roles.reflect(lease.task, lease.run, lease.options, ask)
        # Shared before the commit, so that no lesson is lost. A replay writes the same ones again.
        learned, evidence = self.sharing.reflected(lease, reflection.lessons)
        return lease.commit(
            lease.run.amending(reflection=reflection.text, learned=learned), evidence
        )

    def _check_hidden(self, lease: Lease) -> list[Address]:
        return lease.commit(roles.check_hidden(lease.task, lease.run, self._checks))

    def _caller(self, lease: Lease, role: ModelRole) -> Caller:
        options, (batch, _, step) = lease.options, lease.address

        def send(request: Mapping[str, Any]) -> Reply:
            endpoint = endpoint_for(self._settings, batch, request["model"], options.base_url)
            return complete_or_blame(lease, endpoint, request)

        return Caller(send, options.request_for(role), lease, step.trial)
