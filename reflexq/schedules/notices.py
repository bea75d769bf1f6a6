"""Tells a schedule's webhook what has happened, in order and at least once."""

import json
import logging

from reflexq.pipelines.components.remote import WEBHOOKS
from reflexq.pipelines.errors import Blocked, Unavailable
from reflexq.schedules.keys import key_of
from reflexq.schedules.lease import Lease
from reflexq.schedules.state import Change, Retry
from reflexq.schedules.store import Store

log = logging.getLogger(__name__)


def notify(store: Store, lease: Lease) -> None:
    key = key_of(lease.name, "notices")
    while oldest := store.redis.lindex(key, -1):
        snapshot, notice = store.read(lease.name), json.loads(oldest)
        if not snapshot.state.webhook.is_due(snapshot.now):
            return
        try:
            WEBHOOKS.require(str(snapshot.definition.webhook))(notice, notice["id"])
            retry = Retry()
        except (Unavailable, Blocked) as error:
            _save_retry(
                store, lease, snapshot.state.webhook.begun().failed(str(error), store.now())
            )
            return
        except ValueError as error:
            # The webhook rejects this one notice, which must not hold up the rest.
            retry = Retry(trouble=f"The notice {notice['id']} was dropped: {error}")
            log.warning("%s", retry.trouble)
        lease.write("LREM", key, "-1", oldest)
        if retry != snapshot.state.webhook:
            _save_retry(store, lease, retry)


def _save_retry(store: Store, lease: Lease, retry: Retry) -> None:
    store.change(
        lease.name, lambda snapshot: Change(snapshot.state.replacing(webhook=retry)), lease
    )
