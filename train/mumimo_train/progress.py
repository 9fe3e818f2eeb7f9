"""How far a run has come."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from mumimo_envs.arrays import Array
from mumimo_eval.scoring.statistics import Interval, SampleClusters, estimate_mean
from mumimo_train.validation import Scores


def get_objective(means: dict[str, float]) -> str:
    """The metric to maximise: the return where a wrapper may end episodes, or else the reward.

    Args:
        means: A validation's scores by metric.
    """
    return "episode_return" if "episode_return" in means else "reward"


@dataclass
class Progress:
    """Saved with each checkpoint. A round's random numbers follow from the seed and `rounds`."""

    rounds: int = 0
    steps: int = 0
    #: Processor time spent on training and validation.
    cpu_seconds: float = 0.0
    #: One row for each validation.
    curve: list[dict[str, float]] = field(default_factory=list)
    #: The objective in each validation episode, of the "untrained" network and of the "best".
    episodes: dict[str, list[float]] = field(default_factory=dict)
    #: `SampleClusters` of those episodes, as plain data. None if they are independent.
    units: tuple[list[int], float] | None = None
    #: The name of the run's charts in TensorBoard.
    chart: str = ""
    #: `Validator.platform` at the best validation.
    platform: str = ""

    @property
    def best(self) -> dict[str, float]:
        """The first row with the highest objective."""
        metric = get_objective(self.curve[0])
        return max(self.curve, key=lambda row: row[metric])

    def record(self, scores: Scores, platform: str) -> bool:
        """Add a validation at the current step, and say whether it is the best so far.

        Args:
            scores: The network's on the validation episodes.
            platform: `Validator.platform`.
        """
        row = {"step": self.steps, **scores.means}
        columns = self.curve[0] if self.curve else row
        self.curve.append({name: row.get(name, math.nan) for name in columns})
        if len(self.curve) == 1:
            self.episodes["untrained"] = scores.episodes.tolist()
        if is_best := self.best is self.curve[-1]:
            self.episodes["best"], self.platform = scores.episodes.tolist(), platform
            self.units = scores.units and (
                scores.units.ids.tolist(),
                float(scores.units.correlation),
            )
        return is_best

    def compute_lead(self, episodes: ArrayLike) -> Interval:
        """The best checkpoint's paired lead over another agent's validation episodes.

        Args:
            episodes: (episodes,): that agent's objective in each.
        """
        units = self.units and SampleClusters(np.array(self.units[0]), self.units[1])
        return estimate_mean(np.subtract(self.episodes["best"], episodes), units)

    def matches(self, episodes: Array, is_exact: bool) -> bool:
        """Whether a replay repeats the best validation: to rounding, or else within its noise.

        Args:
            episodes: (episodes,): the replay's objective in each.
            is_exact: Whether it ran on the platform of that validation.
        """
        stored = self.episodes.get("best", [self.best[get_objective(self.best)]])
        if is_exact:
            return np.allclose(episodes, stored, rtol=1e-6, atol=0)
        mean, half_width = estimate_mean(episodes - stored)
        limit = min(2 * np.nan_to_num(half_width, nan=np.inf), 0.25 * np.abs(stored).mean())
        return bool(abs(mean) <= max(limit, 1e-4 * np.abs(stored).mean()))

    def is_validation_due(self, steps: int, validations: int) -> bool:
        """Before training, after each equal share of its `steps`, and at its end.

        Args:
            steps: The run's total of environment steps.
            validations: The number of shares.
        """
        if not self.curve or self.steps >= steps:
            return True
        share = steps / validations
        return self.steps // share > self.curve[-1]["step"] // share
