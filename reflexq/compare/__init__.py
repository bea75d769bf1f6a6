"""Measures whether memory helps on your own tasks. The names in `__all__` are public."""

from reflexq.compare.comparison import compare
from reflexq.compare.plot import save_plot
from reflexq.compare.report import Report
from reflexq.compare.runner import ComparisonCancelled, ComparisonPaused

__all__ = ["ComparisonCancelled", "ComparisonPaused", "Report", "compare", "save_plot"]
