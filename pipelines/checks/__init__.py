"""Checks: validating them at submission, and running them on an answer."""

from reflexq.pipelines.checks.base import CheckContext
from reflexq.pipelines.checks.specs import parse_checks, run_checks, runs_code, uses_reference

__all__ = ["CheckContext", "parse_checks", "run_checks", "runs_code", "uses_reference"]
