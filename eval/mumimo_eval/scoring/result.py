"""What `evaluate` returns: one agent's scores, with their tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mumimo_eval.reports.result_table import ResultTable
from mumimo_eval.scoring.scores import ScoredPoint, Scores

if TYPE_CHECKING:
    from pandas import DataFrame


class Result(Scores):
    """`result["reward"]` is a mean with its interval; `result.episodes["reward"]` the samples."""

    def to_frame(self) -> DataFrame:
        """A row for each episode."""
        return self._make_table().to_frame()

    def to_latex(self, metrics: Sequence[str] | None = None) -> str:
        """The means as a `tabular` for the booktabs package.

        Args:
            metrics: The columns. None: every metric that is informative.
        """
        return self._make_table().to_latex(metrics)

    def _repr_html_(self) -> str:
        return self._make_table()._repr_html_()

    def _make_table(self) -> ResultTable:
        return ResultTable([ScoredPoint(self.label, {}, {None: self})], self.label)
