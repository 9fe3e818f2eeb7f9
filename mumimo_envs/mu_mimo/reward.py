"""The Conformer paper's reward."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.outcome import Outcome
from mumimo_envs.mu_mimo.config import MuMimoConfig


def fair_sum_rate(config: MuMimoConfig, outcome: Outcome) -> Array:
    """sum rate × fairness × max(0, 1 − penalties). Only a step over the limit is penalised.

    The fair penalty is a fixed share. The end penalty, violations so far / horizon, joins it
    once `end_penalty_start` of the episode has passed.
    """
    base = outcome.sum_rate * outcome.fairness
    if not np.count_nonzero(outcome.violation):
        return base
    penalty = np.full(len(base), config.fair_penalty * config.fair_penalty_weight)
    if config.end_penalty and outcome.step > config.end_penalty_start * config.horizon:
        penalty += outcome.violations / config.horizon
    return base * np.maximum(1 - penalty * outcome.violation, 0)
