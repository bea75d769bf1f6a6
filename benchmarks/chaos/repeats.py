"""Says, of each call that was paid for more than once, whether a fault excuses it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Literal

from chaos.campaign import Fault
from chaos.endpoint import Purchase
from chaos.workload import Call

Cause = Literal["in flight", "stale", "recorded", "unexplained"]

# A reply is still in flight on its way from the endpoint, through its worker, to Redis.
_TRANSIT_SECONDS = 3


def repeats(
    purchases: Iterable[Purchase],
    recorded: Mapping[int, float],
    begun: Mapping[int, float],
    faults: Sequence[Fault],
) -> list[tuple[Cause, Purchase]]:
    """One entry for each purchase beyond the one that a call needs.

    recorded     The ledger had a reply to this call, and it was bought again. Never allowed.
    in flight    A fault struck its worker before the ledger had its reply.
    stale        The same, but the worker was held up just short of sending, and another had
                 answered the call by the time that it arrived. The ledger refused its reply.
    unexplained  Its reply never reached the ledger, and no fault was to blame. Never allowed.
    """
    by_call: dict[Call, list[Purchase]] = defaultdict(list)
    for purchase in purchases:
        by_call[purchase.call].append(purchase)
    found: list[tuple[Cause, Purchase]] = []
    for call, bought in by_call.items():
        task_begun = min(bought[0].arrived, begun.get(call.row, inf))
        kept, *extras = sorted(bought, key=lambda one: (recorded.get(one.serial, inf), -one.serial))
        for extra in extras:
            is_late = extra.arrived > recorded.get(kept.serial, inf)
            if extra.serial in recorded:
                found.append(("recorded", extra))
            elif any(_excuses(fault, extra, task_begun) for fault in faults):
                found.append(("stale" if is_late else "in flight", extra))
            else:
                found.append(("recorded" if is_late else "unexplained", extra))
    return found


def _excuses(fault: Fault, purchase: Purchase, task_begun: float) -> bool:
    return (
        purchase.worker in fault.losers
        and task_begun <= fault.landed
        and purchase.answered + _TRANSIT_SECONDS >= fault.began
    )
