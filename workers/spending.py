"""Budgets and usage, as prelude_spending.lua keeps them."""

from collections.abc import Mapping
from math import ceil

from reflexq.pipelines.options import Options
from reflexq.pipelines.prices import NANODOLLARS
from reflexq.pipelines.records import Reply, Usage

USAGE_FIELDS = ("calls", "input_tokens", "output_tokens", "priced_calls", "nanodollars")


def budget_fields(options: Options) -> dict[str, int | str]:
    """A budget that is not set is empty."""
    return {
        "most_tokens": options.max_batch_tokens or "",
        "most_cost": ceil((options.max_batch_cost or 0) * NANODOLLARS) or "",
        "most_daily_tokens": options.max_daily_tokens or "",
        "most_daily_cost": ceil((options.max_daily_cost or 0) * NANODOLLARS) or "",
    }


def counts_of(reply: Reply) -> tuple[int, int, int | str]:
    cost = "" if reply.nanodollars is None else reply.nanodollars
    return reply.input_tokens, reply.output_tokens, cost


def usage_in(fields: Mapping[str, str] | Mapping[str, int], *, partial: bool = False) -> Usage:
    """With `partial`, the cost is that of the calls which have a price."""
    calls, read, written, priced, cost = (int(fields.get(name, 0)) for name in USAGE_FIELDS)
    is_known = priced and (partial or priced == calls)
    dollars = cost / NANODOLLARS if is_known else None
    return Usage(calls=calls, input_tokens=read, output_tokens=written, cost=dollars)
