"""Claims a batch's wave step, has it done, and says when the next is due."""

import logging

from redis import RedisError

from reflexq.pipelines.errors import Blocked, Interrupted, Unavailable
from reflexq.workers.calls.waves.planning import OverBudget
from reflexq.workers.calls.waves.step import WaveStep
from reflexq.workers.calls.waves.store import WaveStore
from reflexq.workers.ledger.keys import Address
from reflexq.workers.ledger.leases.lease import Leases
from reflexq.workers.ledger.runs.failures import FailureCounter
from reflexq.workers.ledger.totals.status import cause_of
from reflexq.workers.settings.environment import Settings
from reflexq.workers.steps.outages import wait_before_retry
from reflexq.workers.telemetry.logs import logging_ids

log = logging.getLogger(__name__)

_LONGEST_WAIT = 60


def perform_wave_step(leases: Leases, address: Address, settings: Settings) -> None:
    lease = leases.new(address)
    with logging_ids(batch=address.batch, step="wave"), leases.renewing(lease):
        try:
            if store := WaveStore.claim(lease):
                _run(store, settings)
        except (Interrupted, RedisError) as error:
            log.warning("Another worker will go on with the waves. %r", error)


def _run(store: WaveStore, settings: Settings) -> None:
    try:
        store.release(_seconds_to_next(store, settings))
    except OverBudget as error:
        store.halt(str(error), error.cause, error.seconds)
    except Blocked as error:
        log.warning("The waves cannot go on. %s", error)
        store.halt(str(error), cause_of(error))


def _seconds_to_next(store: WaveStore, settings: Settings) -> float:
    try:
        return WaveStep(store, settings).run()
    except Unavailable as error:
        log.warning("%s", error)
        failures = FailureCounter(store.lease).count(error)
        # The provider works on whether or not we can see it, and a pause would last till morning.
        if store.state != "cancelled" and any(wave.id or wave.withdrawn for wave in store.waves):
            return min(max(failures.seconds, error.retry_after or 0.25), _LONGEST_WAIT)
        return wait_before_retry(error, failures, store.options)
    except (Blocked, Interrupted, RedisError):
        raise
    except Exception as error:
        # Such as a full disk. Left to Celery, it would be repeated for ever, and nobody told.
        log.exception("The wave step failed.")
        raise Blocked(f"The wave step failed with {type(error).__name__}: {error}") from error
