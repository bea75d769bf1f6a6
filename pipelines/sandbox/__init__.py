"""Runs a function in a process of its own, within limits and cut off from the machine."""

from reflexq.pipelines.sandbox.limits import Limits
from reflexq.pipelines.sandbox.runner import isolation, run_isolated, run_limited
from reflexq.pipelines.sandbox.watch import Outcome

__all__ = ["Limits", "Outcome", "isolation", "run_isolated", "run_limited"]
