"""Runs one step under its lease: the role's work, with memory and the model wired in."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field
from redis import Redis, RedisError

from reflexq.memory.chroma import Chroma
from reflexq.memory.credit import credit
from reflexq.memory.embedder import Embedder
from reflexq.memory.index import Index
from reflexq.memory.lesson import Source, lesson_id
from reflexq.memory.recall import recall_newest, recall_relevant
from reflexq.memory.store import LessonStore, namespaces
from reflexq.pipelines import roles
from reflexq.pipelines.calls import Caller
from reflexq.pipelines.checks import CheckContext
from reflexq.pipelines.errors import Blocked, TaskFault, Unavailable
from reflexq.pipelines.options import ModelRole
from reflexq.pipelines.records import Record, Reply, Run
from reflexq.pipelines.text import well_formed
from reflexq.workers.leases import Address, Increment, Lease, LeaseLost, Leases
from reflexq.workers.ledger import Ledger
from reflexq.workers.outages import wait_before_retry
from reflexq.workers.pairing import endpoint_for
from reflexq.workers.settings import Settings

log = logging.getLogger(__name__)


class _Done(NamedTuple):
    run: Run
    increments: tuple[Increment, ...] = ()


class _Recalled(Record):
    lessons: dict[str, str] = Field(default_factory=dict)
    error: str | None = None


class Steps:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self.leases = Leases(redis, settings.lease_seconds)
        self.redis = redis
        self._settings = settings
        self._checks = CheckContext(allow_unsandboxed=settings.allow_unsandboxed)
        self._index = (
            Index(Chroma(settings.chroma_url), Embedder(settings.embedder))
            if settings.chroma_url
            else None
        )

    def perform(self, address: Address) -> list[Address]:
        """Run the step if it is still wanted. Returns the steps to publish next."""
        with self.leases.claim(address) as lease:
            if lease is None:
                return []
            try:
                done = self._work_or_wait(lease)
            except LeaseLost:
                log.warning("%s: the lease ran out, and another worker has the step.", address)
                return []
            except Blocked as error:
                log.warning("%s: pausing the batch. %s", address, error)
                Ledger(self.redis).pause(address.batch, str(error))
                lease.defer(0)
                return []
            except TaskFault as error:
                done = _Done(lease.run.replacing(error=str(error)))
            return lease.commit(*done) if done else []

    def index_lessons(self) -> None:
        """Give Chroma the lessons that no recall has asked for yet."""
        if self._index:
            for namespace in namespaces(self.redis):
                self._index.refresh(LessonStore(self.redis, namespace))

    def _work_or_wait(self, lease: Lease) -> _Done | None:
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
            return None
        except (LeaseLost, Blocked, TaskFault, RedisError):
            raise
        except Exception as error:
            # Celery would drop the message, and repair would then bring the step back for ever.
            log.exception("%s failed.", lease.address)
            cause = well_formed(f"{type(error).__name__}: {error}")
            raise TaskFault(f"The {lease.address.step.name} step failed with {cause}") from error

    def _act(self, lease: Lease) -> _Done:
        # A reply that is replayed must be credited to the lessons that it was bought with.
        noted = lease.journal.get("recalled")
        recalled = _Recalled.model_validate_json(noted) if noted else self._recall(lease)
        lease.note("recalled", recalled.model_dump_json())
        texts, ask = list(recalled.lessons.values()), self._caller(lease, "actor")
        trial = roles.act(lease.task, lease.run, lease.options, texts, ask)
        trial = trial.replacing(
            tokens=ask.tokens, lessons=list(recalled.lessons), recall_error=recalled.error
        )
        return _Done(lease.run.with_trial(trial))

    def _evaluate(self, lease: Lease) -> _Done:
        run = roles.evaluate(lease.task, lease.run, self._checks)
        earned = credit(run) if lease.options.shares_lessons else []
        store = self._store(lease)
        return _Done(run, tuple((store.key(lesson), count) for lesson, count in earned))

    def _reflect(self, lease: Lease) -> _Done:
        task, run, options = lease.task, lease.run, lease.options
        reflection = roles.reflect(task, run, options, self._caller(lease, "reflector"))
        shared = reflection.lessons if options.shares_lessons else []
        failure, batch = run.trials[-1].feedback, lease.address.batch
        source = Source(task=task.prompt, failure=failure, batch=batch, task_id=task.id)
        # Before the commit, so that none is lost. A replay writes the same lessons again.
        for text in shared:
            self._store(lease).add(text, source)
        return _Done(run.amending(reflection=reflection.text, learned=list(map(lesson_id, shared))))

    def _check_hidden(self, lease: Lease) -> _Done:
        return _Done(roles.check_hidden(lease.task, lease.run, self._checks))

    def _recall(self, lease: Lease) -> _Recalled:
        store, run, options = self._store(lease), lease.run, lease.options
        if not options.recalls:
            return _Recalled()
        if not options.searches:
            lessons = recall_newest(store, run, options)
        elif self._index is None:
            raise Blocked("Recall needs Chroma. Set REFLEXQ_CHROMA_URL on the actor workers.")
        else:
            try:
                lessons = recall_relevant(store, self._index, lease.task.prompt, run, options)
            except Unavailable as error:
                return _Recalled(error=str(error))
        return _Recalled(lessons={lesson.id: lesson.text for lesson in lessons})

    def _store(self, lease: Lease) -> LessonStore:
        return LessonStore(self.redis, lease.options.namespace)

    def _caller(self, lease: Lease, role: ModelRole) -> Caller:
        options, (batch, _, step) = lease.options, lease.address

        def send(request: Mapping[str, Any]) -> Reply:
            endpoint = endpoint_for(self._settings, batch, request["model"], options.base_url)
            return endpoint.complete(request, options.call_timeout)

        return Caller(send, options.request_for(role), lease, step.trial)
