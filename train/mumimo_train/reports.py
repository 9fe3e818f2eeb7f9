"""What a run shows: its charts in TensorBoard, and a summary that says whether it learned."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from mumimo_envs.core.json_data import as_json, serialize_fields
from mumimo_envs.core.make import system_and_config
from mumimo_envs.core.options import get_field_defaults
from mumimo_eval.reports.tensorboard_writer import EventWriter, name_chart, write_row
from mumimo_eval.scoring.labels import make_label
from mumimo_eval.scoring.statistics import Interval
from mumimo_train.progress import Progress, get_objective
from mumimo_train.settings import Run
from mumimo_train.validation import Scores


def run_label(run: Run) -> str:
    """Such as `gnn-es`.

    Args:
        run: Its policy and algorithm give the label.
    """
    return f"{make_label(run.policy)}-{make_label(run.algo)}"


class Charts(EventWriter):
    """The run's own curves, and beside them a flat run for each baseline.

    Args:
        directory: The run's. Each baseline gets a subdirectory.
        run: The run's settings.
        progress: The charts open where it stands, and it gets their name if it has none.
        baselines: Their scores on the validation episodes, by label.
    """

    def __init__(
        self, directory: Path, run: Run, progress: Progress, baselines: Mapping[str, Scores]
    ) -> None:
        drawn = bool(progress.chart) and any(directory.glob("events.*"))
        super().__init__(directory, progress.steps + bool(progress.curve) if drawn else 0)
        progress.chart = progress.chart or _name_run_chart(run)
        self._directory, self._run, self._chart = directory, run, progress.chart
        self._baselines = []
        for label, scores in baselines.items():
            self._write_row(directory / label, label, scores.means, None, {})
            self._baselines.append((EventWriter(directory / label, restart_at=0), scores.means))
        for row in progress.curve:
            self._add_points(self._baselines + ([] if drawn else [(self, row)]), row["step"])

    def add_validation(self, row: dict[str, float]) -> None:
        """Add a `row` of `Progress.curve`, and each baseline's score on the same episodes."""
        self._add_points([(self, row), *self._baselines], row["step"])

    def _add_points(
        self, runs: Sequence[tuple[EventWriter, dict[str, float]]], step: float
    ) -> None:
        group, headline = f"{self._chart} in training", f"2 validation: {self._chart}"
        for writer, means in runs:
            writer.add_scores(group, _select_charted(means), int(step), headline)
            writer.flush()

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as stack:  # Every file is closed, even if a disk is full.
            stack.callback(super().__exit__)
            for writer, _ in self._baselines:
                stack.push(writer)

    def add_statistics(self, values: Mapping[str, float], step: int) -> None:
        """Add what a learner reported of a round.

        Args:
            values: One number for each tag.
            step: The environment steps so far.
        """
        group = f"learner on {self._chart}"
        self.add_scalars(
            {f"{group}/{k.removeprefix('train/')}": v for k, v in values.items()}, step
        )

    def add_result(self, progress: Progress) -> None:
        """Write the row in HPARAMS, with the best validation of `progress`. This comes last."""
        self.flush()
        run, label = self._run, make_label(self._directory)  # As `compare` labels it.
        label = run_label(run) if re.fullmatch(r"seed-\d+", label) else label
        settings: dict[str, Any] = {"policy": make_label(run.policy), "algo": make_label(run.algo)}
        settings |= {f"policy.{key}": value for key, value in run.policy_options.items()}
        settings |= {f"train.{key}": value for key, value in _get_changes(run.training).items()}
        unfinished = " (unfinished)" if progress.steps < run.training.steps else ""
        self._write_row(self._directory, label + unfinished, progress.best, run.seed, settings)

    def _write_row(
        self, directory: Path, agent: str, means: dict[str, float], seed: int | None, settings: Any
    ) -> None:
        write_row(
            directory,
            agent=agent,
            chart=self._chart,
            score=means[get_objective(means)],
            episodes=f"{self._run.training.validation_episodes} validation",
            seed=seed,
            settings=settings,
        )


def _select_charted(means: dict[str, float]) -> dict[str, float]:
    names = [get_objective(means), *(name for name in means if name not in ("step", "reward_ci95"))]
    return {name: means[name] for name in names if not math.isnan(means[name])}


def _get_changes(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass instance that are not at their defaults."""
    values, defaults = serialize_fields(settings), as_json(get_field_defaults(settings))
    return {k: v for k, v in values.items() if k not in defaults or v != defaults[k]}


def _name_run_chart(run: Run) -> str:
    """Runs share a chart if they face the same problem, whatever scheme they bring to it."""
    system, config = system_and_config(run.env, run.options)
    unchanged = {field.name for field in fields(config)} - set(_get_changes(config))
    unchanged |= set(system.scheme_options if system else ())
    options = {key: value for key, value in run.options.items() if key not in unchanged}
    return name_chart(run.env_id, options | ({"mix": run.mix} if run.mix else {}))


@dataclass(frozen=True)
class Summary:
    """A finished run's best checkpoint against its untrained network and the baselines."""

    progress: Progress
    baselines: dict[str, Scores]

    @property
    def learned(self) -> bool:
        """Whether the best checkpoint beats the untrained network by more than chance would."""
        if "untrained" not in self.progress.episodes:  # The run was stored without its episodes.
            return self.progress.best["step"] > 0
        lead = self.progress.compute_lead(self.progress.episodes["untrained"])
        return lead.mean > np.nan_to_num(lead.half_width)

    def format_headline(self) -> str:
        """The best score, and a plain word if training gained nothing."""
        best = self.progress.best
        metric = get_objective(best)
        score = format(best[metric], get_score_format(best[metric]))
        line = f"Best validation {metric} {score}, at step {best['step']:,}."
        if self.learned:
            return line
        return f"{line} It learned nothing: no checkpoint clearly beats the untrained network."

    def make_table(self) -> str:
        """Each baseline's score, and how far the best checkpoint is ahead of it."""
        progress, metric = self.progress, get_objective(self.progress.best)
        baselines: dict[str, Any] = {
            "untrained": (progress.curve[0], progress.episodes.get("untrained")),
            **{label: (scores.means, scores.episodes) for label, scores in self.baselines.items()},
        }
        width, spec = max(map(len, baselines)), get_score_format(progress.best[metric])
        lines = [f"  {'trained':{width}}  {progress.best[metric]:8{spec}}"]
        for label, (means, episodes) in baselines.items():
            paired = episodes is not None and "best" in progress.episodes
            verdict = _format_verdict(progress.compute_lead(episodes), spec) if paired else ""
            lines.append(f"  {label:{width}}  {means[metric]:8{spec}}  {verdict}".rstrip())
        return "\n".join([f"Validation {metric}, with 95% intervals of the differences:", *lines])


def get_score_format(score: float) -> str:
    """Return a format spec that shows the differences between scores of this size."""
    return ".2f" if abs(score) >= 1 else ".4f"


def _format_verdict(lead: Interval, spec: str) -> str:
    if abs(lead.mean) <= np.nan_to_num(lead.half_width):
        return f"trained is level, at {lead:+{spec}}"
    size = lead._replace(mean=abs(lead.mean))
    return f"trained is {'ahead' if lead.mean > 0 else 'behind'} by {size:{spec}}"
