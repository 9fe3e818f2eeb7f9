"""Scoring agents on the same channels."""

from mumimo_eval.scoring.comparison import Comparison, compare, evaluate
from mumimo_eval.scoring.result import Result
from mumimo_eval.scoring.statistics import Interval
from mumimo_eval.traces.table import trace

__all__ = ["Comparison", "Interval", "Result", "compare", "evaluate", "trace"]
