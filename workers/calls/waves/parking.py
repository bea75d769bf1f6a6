"""A step's side of a wave: it parks its request, and runs again once its journal has the answer."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NoReturn

from reflexq.memory.store.keys import Condition
from reflexq.pipelines.errors import Interrupted, TaskFault, TooLong
from reflexq.pipelines.models import workarounds
from reflexq.pipelines.models.token_estimates import prompt_tokens, reply_limit
from reflexq.pipelines.options import PACE, Options
from reflexq.pipelines.records import Record
from reflexq.workers.calls.budgets import require_price
from reflexq.workers.calls.call import require_fit
from reflexq.workers.ledger.keys import Address
from reflexq.workers.ledger.runs.claim import Claim
from reflexq.workers.ledger.scripts import Scripts

_scripts = Scripts(__file__)


class Parked(Interrupted):
    """The step has given up its lease, to wait for a wave."""

    def __init__(self, next_steps: list[Address]) -> None:
        super().__init__("The step waits for a wave.")
        self.next_steps = next_steps


class Ticket(Record):
    """All that planning a wave needs to know of a parked request."""

    key: str
    """Under which the step will look for the reply."""
    step: str
    trial: int
    model: str
    variant: str
    """Requests of one variant are refused the same things."""
    tokens: int
    reply_limit: int | None
    size: int
    """In bytes."""
    stamp: str
    failures: int = 0
    refused: frozenset[str] = frozenset()
    """The workarounds that earlier waves have asked of this very request."""

    def sent_without(self, by_variant: Mapping[str, frozenset[str]]) -> frozenset[str]:
        return self.refused | by_variant.get(self.variant, frozenset())


class Fault(Record):
    """What a journal holds in place of a reply that the request cannot get."""

    message: str
    too_long_at: int | None = None
    """The prompt's tokens, if a shorter one may do."""


def fault_field(key: str) -> str:
    return f"fault:{key}"


def stamp_of(options: Options) -> str:
    """A request that was parked under other options is made afresh."""
    return _digest(options.model_dump_json(exclude=PACE))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def park(
    claim: Claim, request: Mapping[str, Any], key: str, stored_if: Condition | None
) -> NoReturn:
    """Raises `Parked`, or the fault that an earlier wave found with this request."""
    options, name, step = claim.options, request["model"], claim.address.step
    model, limits = options.route(name)
    require_price(options, name)
    require_fit(request, limits)
    tokens, stored = prompt_tokens(request), json.dumps({**request, "model": model})
    _raise_any_fault(claim.journal.entries.get(fault_field(key)), tokens)
    ticket = Ticket(
        key=key,
        step=step.name,
        trial=step.trial,
        model=name,
        variant=_digest(json.dumps([name, *workarounds.variant_of(request)])),
        tokens=tokens,
        reply_limit=reply_limit(request),
        size=len(stored),
        stamp=stamp_of(options),
    )
    parked = ticket.model_dump_json(), stored, json.dumps(stored_if)
    steps = claim.lease.run_fenced(_scripts, "park", *parked, *claim.journal.unsent())
    raise Parked([Address.read(*step) for step in steps])


def _raise_any_fault(stored: str | None, tokens: int) -> None:
    if stored is None:
        return
    fault = Fault.model_validate_json(stored)
    if fault.too_long_at is None:
        raise TaskFault(fault.message)
    if tokens >= fault.too_long_at:
        raise TooLong(fault.message)
