"""The one pipeline from results to tables. A comparison is a sweep of one point."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mumimo_envs.errors import make_unknown_name_error
from mumimo_eval.reports.tables import Table
from mumimo_eval.runtime.overrides import format_settings, format_value, get_owner
from mumimo_eval.scoring.metrics import COST_METRICS, Display
from mumimo_eval.scoring.scores import ScoredPoint, choose_decimals, format_title

if TYPE_CHECKING:
    from pandas import DataFrame

_OVER = {"episodes": "episodes", "seeds": "training seeds", "units": "the recording's units"}
_STATISTICS = ("mean", "ci95", "samples", "over", "reference", "difference", "difference_ci95")


@dataclass(frozen=True, repr=False)
class ResultTable:
    """Scores on the same episodes. Printing it, or a notebook, shows the table."""

    #: One for each agent and point of the grid.
    points: list[ScoredPoint]
    #: The label that differences are taken from.
    reference: str

    @property
    def displays(self) -> dict[str, Display]:
        """Every metric that some agent has, the deciding one first."""
        return {name: p.first.displays[name] for p in self.points for name in p.metrics}

    def to_frame(self) -> DataFrame:
        """A row for each agent, point of the grid, training seed and episode."""
        from pandas import DataFrame, array, concat  # 0.3 s that a bare rollout need not pay.

        frames = []
        for point, keys in self.get_key_columns():
            for seed, result in point.scores.items():
                count = len(result.user_rates)
                names = {"training_seed": array([seed] * count, "Int64"), "episode": range(count)}
                units = {"unit": result.units.ids} if result.units else {}
                frames.append(DataFrame(keys | names | result.episodes | units))
        return concat(frames or [DataFrame()], ignore_index=True)

    def summary_frame(self) -> DataFrame:
        """A row for each agent, point and metric: its mean and difference, with half-widths."""
        from pandas import DataFrame

        rows = []
        for (point, keys), base in zip(self.get_key_columns(), self._find_bases(), strict=True):
            for metric in point.metrics:
                statistics = (*point.interval(metric), *point.sample_count(metric))
                values = (*statistics, base.name if base else "", *point.minus(base, metric))
                rows.append(keys | {"metric": metric} | dict(zip(_STATISTICS, values, strict=True)))
        return DataFrame(rows)

    def make_table(self, metrics: Sequence[str] | None = None) -> Table:
        """A row of text for each point, by default with every informative metric.

        Args:
            metrics: The columns. None: every metric that is informative.
        """
        displays, axes, points = self.displays, self._get_axes(), self.points
        rows = [
            {"agent": format_title(p.name, [p])} | {a: format_value(p.at.get(a, "")) for a in axes}
            for p in points
        ]
        if any(point.first.agent_kind for point in points):
            for row, point in zip(rows, points, strict=True):
                row["kind"] = point.first.agent_kind
        key_count = len(rows[0]) if rows else 1
        has_others = len({point.label for point in points}) > 1
        for index, metric in enumerate(metrics or self._select_metrics()):
            if metric not in displays:
                raise make_unknown_name_error("metric", metric, displays)
            heading, spec = displays[metric].heading, f".{choose_decimals(points, metric)}f"
            for row, point, base in zip(rows, points, self._find_bases(), strict=True):
                mean = point.interval(metric) if metric in point.metrics else None
                shown = mean.mean if mean and metric in COST_METRICS else mean
                row[heading] = "" if shown is None else format(shown, spec)
                if not index and has_others:
                    differs = mean and base and base is not point and metric in base.metrics
                    difference = f"{point.minus(base, metric):+{spec}}" if differs else ""
                    row[f"vs {self.reference}"] = difference
        return Table(rows, self.notes(), key_count)

    def notes(self) -> list[str]:
        """What the table's numbers are, and then what each agent overrides or was tuned to."""
        if not self.points:
            return ["Nothing was scored."]
        counts, first = {p.sample_count("reward") for p in self.points}, self.points[0].first
        kinds = " or ".join(_OVER[kind] for kind in sorted({k for count, k in counts if count > 1}))
        scope = f"means with 95% intervals over {kinds}" if kinds else "too few for an interval"
        names = ", ".join(dict.fromkeys(point.first.env_id for point in self.points))
        episodes = f"{len(first.user_rates)} {first.split} episode(s) of seed {first.seed}"
        notes = [f"{names}: {episodes}, {scope.removesuffix(' over episodes')}"]
        if len({point.label for point in self.points}) > 1:
            notes.append(f"vs: Paired difference from {self.reference}")
        for point in self.points:
            if overrides := point.first.overrides:
                notes.append(f"{point.name}: {format_settings(overrides, '=')}")
            if tuned := point.first.tuned:
                where = f" at {format_settings(point.at, '=')}" if point.at else ""
                notes.append(f"{point.name}{where}: tuned to {format_settings(tuned, '=')}")
        return list(dict.fromkeys(notes))

    def to_latex(self, metrics: Sequence[str] | None = None) -> str:
        """The table as a `tabular` for the booktabs package, with its notes as comments.

        Args:
            metrics: The columns. None: every metric that is informative.
        """
        return self.make_table(metrics).to_latex()

    def _repr_html_(self) -> str:
        return self.make_table().to_html()

    def __repr__(self) -> str:
        return self.make_table().to_text(80)

    def get_key_columns(self) -> Iterator[tuple[ScoredPoint, dict[str, Any]]]:
        """Each point with the columns that identify it. An axis not its own is left blank."""
        axes = [axis for axis in self._get_axes() if axis != "env"]
        taken = {*self.displays, *_STATISTICS, "agent", "episode", "metric", "overrides", "tuned"}
        if any(point.first.distributions for point in self.points):
            taken |= {"column", "value", "share"}  # Of a sweep's cdf.csv.
        tuned = any(point.first.tuned is not None for point in self.points)
        overridden = any(point.first.overrides for point in self.points)
        has_kinds = any(point.first.agent_kind for point in self.points)
        for point in self.points:
            keys: dict[str, Any] = {"env": point.first.env_id, "agent": point.name}
            keys |= {"agent_kind": point.first.agent_kind} if has_kinds else {}
            for axis in axes:
                value = point.at.get(axis, "")
                shown = value if isinstance(value, int | float) else format_value(value)
                keys[f"{axis}_option" if axis in taken else axis] = shown
            keys |= (
                {"overrides": format_settings(point.first.overrides, "=", " ")}
                if overridden
                else {}
            )
            chosen = {
                format_settings(result.tuned or {}, "=", " ") for result in point.scores.values()
            }
            yield point, keys | ({"tuned": " ".join(sorted(chosen))} if tuned else {})

    def _get_axes(self) -> list[str]:
        return list(dict.fromkeys(axis for point in self.points for axis in point.at))

    def _find_bases(self) -> list[ScoredPoint | None]:
        """For each point, the reference agent's at the same options, if it has just one there."""
        keys = [repr([v for a, v in p.at.items() if not get_owner(a)]) for p in self.points]
        references: dict[str, list[ScoredPoint]] = defaultdict(list)
        for key, point in zip(keys, self.points, strict=True):
            references[key] += [point] if point.label == self.reference else []
        return [references[key][0] if len(references[key]) == 1 else None for key in keys]

    def _select_metrics(self) -> list[str]:
        """Not those that are 0 throughout, the same for every agent, or a copy of another."""
        selected: dict[str, Any] = {}
        for metric, display in self.displays.items():
            results = (point.first.episodes for point in self.points)
            values = np.array([r.get(metric, r["reward"] * np.nan) for r in results])
            constant = not values.any() or (len(values) > 1 and (values == values[0, 0]).all())
            copied = any(np.allclose(values, other, atol=0) for other in selected.values())
            if metric == "episode_return" and selected:
                lengths = [p.first.episodes.get("episode_length", values[0]) for p in self.points]
                copied = bool(np.ptp(lengths) == 0)  # It is then the reward, times a constant.
            if not selected or (display.in_tables and not constant and not copied):
                selected[metric] = values
        return list(selected)
