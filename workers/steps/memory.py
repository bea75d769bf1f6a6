"""What the actor's step takes from the shared memory: its recall, and its answer's confidence."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from redis import Redis

from reflexq.memory.confidence import Assessor
from reflexq.memory.evidence.holdouts import Recall
from reflexq.memory.index.chroma import Chroma
from reflexq.memory.index.sync import Index
from reflexq.memory.index.vectors import search_vectors
from reflexq.memory.lesson import Lesson
from reflexq.memory.recall import recall_regardless, recall_relevant
from reflexq.memory.store.keys import Condition
from reflexq.memory.store.lessons import LessonStore, namespaces
from reflexq.memory.store.vectors import Vector
from reflexq.pipelines.checks import is_unchecked
from reflexq.pipelines.errors import Blocked, ReflexqError, Unavailable
from reflexq.pipelines.records import Trial
from reflexq.pipelines.task import as_list
from reflexq.workers.calls.embedders import embedder_for
from reflexq.workers.ledger.admission.scouts import lead_or_wait, scout_or_wait
from reflexq.workers.ledger.batches.ledger import Ledger
from reflexq.workers.ledger.keys import Address, batch_key
from reflexq.workers.ledger.runs.claim import Claim
from reflexq.workers.settings.environment import Settings
from reflexq.workers.steps.choices import has_a_spare_trial, random_for
from reflexq.workers.steps.lookahead import Lookahead
from reflexq.workers.steps.teaching import store_of

# An example this similar is of the task's own kind, so no look-alike's answer would add to it.
_SAME_KIND = 0.8
_LOOK_AGAIN_SECONDS = 0.5
_RECHECK_INDEX_SECONDS = 600


class StepMemory:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis: Any = redis
        embedder, url = embedder_for(settings, settings.embedder), settings.chroma_url
        self._embedder, self._chroma = embedder, Chroma(url) if url else None
        self._index = Index(self._chroma, embedder) if self._chroma else None
        self._assessor = Assessor(self._index) if self._index else None
        self._lookahead = Lookahead(redis, embedder)
        self._refreshed: dict[str, tuple[int, float]] = {}

    def load_if_needed(self) -> None:
        """A worker that joins a running batch would otherwise hold its first steps for seconds."""
        ledger = Ledger(self._redis)
        with suppress(ReflexqError):  # The step that meets it will report it.
            running = map(ledger.options, ledger.batches_where("state", "running"))
            if self._chroma and any(options.searches for options in running):
                if not self._embedder.is_remote:
                    self._embedder.embed(["The first text loads the model."])
                self._chroma.heartbeat()  # The first call loads its client.

    def recall(self, claim: Claim) -> Recall:
        """All that is found, of which some may yet be held out. Raises `Unavailable`."""
        store, run, options = store_of(claim), claim.run, claim.options
        if not options.recalls:
            return Recall()
        if not options.searches:
            return recall_regardless(store, claim.task, run, options, random_for(claim, "recall"))
        found = recall_relevant(store, self._require_index(), claim.task, run, options)
        if not run.trials:
            self._lookahead.follow(claim.address.batch, options)
        return found

    def with_texts(self, claim: Claim, noted: Iterable[Lesson]) -> tuple[Lesson, ...]:
        now = store_of(claim).get(lesson.id for lesson in noted)
        return tuple(now[one.id].replacing(why=one.why) for one in noted if one.id in now)

    def no_deletion_from_now(self, claim: Claim) -> Condition | None:
        """The condition for storing a prompt, which could otherwise quote deleted text."""
        return store_of(claim).deletions.none_from_now() if claim.options.recalls else None

    def scout(self, claim: Claim, found: Recall, escalates: bool) -> list[Address] | None:
        """If the task is to wait for a look-alike, the steps to publish in its place."""
        if not claim.options.sends_scouts:
            return None
        if claim.options.batch_api:
            return self._scout_first_wave(claim, found)
        if escalates:
            is_known = any(one.similarity >= _SAME_KIND for one in found.neighbours)
            can_learn = claim.options.examples and not claim.run.trials[-1].unchecked
            gains = can_learn and not is_known and has_a_spare_trial(claim)
            return self._wait_for_escalation(claim) if gains else None
        if claim.run.trials or found.shown or not self._has_more(claim):
            return None
        return scout_or_wait(claim.lease, self._vector(claim))

    def assessed(self, claim: Claim, trial: Trial, recall: Recall, logprob: float | None) -> Trial:
        """The trial with its confidence, and its answer as a label if it is one."""
        task, options, store = claim.task, claim.options, store_of(claim)
        has_examples = options.searches and options.examples and options.max_examples
        if self._assessor is None or not has_examples:
            return trial
        return self._assessor.assessed(store, task, options, trial, recall.neighbours, logprob)

    def note_shown(self, claim: Claim, trial: Trial) -> None:
        store_of(claim).showings.add(trial.examples, claim.address.batch, claim.address.row)

    def index_everything(self) -> list[str]:
        """Give Chroma the changes that no recall has asked for. Returns what stood in the way."""
        obstacles = []
        for namespace in namespaces(self._redis) if self._index else ():
            try:
                self._refresh(LessonStore(self._redis, namespace))
            except (Blocked, Unavailable) as error:
                obstacles.append(str(error))
        return list(dict.fromkeys(obstacles))

    def _refresh(self, store: LessonStore) -> None:
        """With a thousand namespaces, asking Chroma about each of them every time never ends."""
        changes, now = store.index_log.position, time.monotonic()
        seen, until = self._refreshed.get(store.namespace, (0, 0))
        if changes != seen or now > until:
            index = self._require_index()
            # An endpoint is sent only the namespaces that someone has used with it.
            if not index.embedder.is_remote or store.index_log.embedder():
                index.refresh(store)
            self._refreshed[store.namespace] = changes, now + _RECHECK_INDEX_SECONDS

    def _scout_first_wave(self, claim: Claim, found: Recall) -> list[Address] | None:
        """A wait costs a wave, so there is only one, and only where it can teach something."""
        if claim.run.trials or found.shown or is_unchecked(as_list(claim.task.check)):
            return None
        if self._redis.hexists(batch_key(claim.address.batch), "waves_sent"):
            return None
        return scout_or_wait(claim.lease, self._vector(claim))

    def _wait_for_escalation(self, claim: Claim) -> list[Address] | None:
        """It keeps its place in the window meanwhile, since an idle slot costs less than a call."""
        waited_for = claim.journal.kept("leader")
        if (leader := lead_or_wait(claim.lease, self._vector(claim), waited_for)) is None:
            return None
        if not waited_for:
            claim.journal.keep("leader", leader)
        claim.lease.defer(_LOOK_AGAIN_SECONDS)
        return []

    def _vector(self, claim: Claim) -> Vector:
        store, embedder = store_of(claim), self._require_index().embedder
        return search_vectors(embedder, store, [store.preambles.strip(claim.task.prompt)])[0]

    def _require_index(self) -> Index:
        if self._index is None:
            raise Blocked("Recall needs Chroma. Set REFLEXQ_CHROMA_URL on the actor workers.")
        return self._index

    def _has_more(self, claim: Claim) -> bool:
        """With no task left to go ahead, it is not worth waiting for the embedder."""
        admitted, total = self._redis.hmget(batch_key(claim.address.batch), "admitted", "total")
        return bool(admitted != total)
