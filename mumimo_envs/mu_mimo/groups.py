"""What groups of users would earn in the coming step, worked out from an observation."""

import numpy as np

from mumimo_envs.arrays import Array, Arrays, as_complex
from mumimo_envs.core.system import GroupScores
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.phy.combining import compute_uplink_rates
from mumimo_envs.phy.fairness import compute_jain_index

_LONGEST_VIEW = 1.0  # Tuned on validation seeds.


def score_groups(config: MuMimoConfig, observation: Arrays, groups: Array) -> GroupScores:
    """Sum rate × Jain's index of each of the (rows, groups, users) masks, all within the limit."""
    if not config.exact_csi:
        raise MumimoError("An observation cannot score groups with imperfect CSI.")
    if config.reward is not None:
        raise MumimoError("An observation cannot score groups with a reward of your own.")
    rates = compute_uplink_rates(as_complex(observation["channel"]), groups, config.beamformer)
    totals = observation["average_rate"] * np.rint(observation["progress"] * config.horizon)
    totals = (totals[:, None] + rates).reshape(-1, config.num_users)
    fairness = compute_jain_index(totals).reshape(rates.shape[:2])
    return GroupScores(rates.sum(axis=2) * fairness, fairness)


def fairness_credit(config: MuMimoConfig, before: Arrays, fairness: Array) -> Array:
    """What a step's change in Jain's index will be worth: mean sum rate × change × time left.

    `before` is the observation that the action answered, and `fairness` is (rows, groups).
    A change made at step t is diluted to t/τ by step τ, so the time left counts as t·ln(T/t).
    Later steps can still undo it, so the logarithm is capped.
    """
    average_rate = before["average_rate"].astype(np.float64)
    step = np.rint(before["progress"] * config.horizon) + 1
    time_left = step * np.minimum(np.log(config.horizon / step), _LONGEST_VIEW)
    change = fairness - compute_jain_index(average_rate)[:, None]
    return average_rate.sum(axis=1, keepdims=True) * change * time_left
