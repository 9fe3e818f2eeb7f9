"""Choosing a group from where the users are thought to be."""

import math
from functools import cache

import numpy as np

from mumimo_agents.agent import Agent
from mumimo_envs.arrays import Array, Arrays, eligible_users
from mumimo_envs.compiled import kernel
from mumimo_envs.core.options import Fraction, NonNegative, parameters
from mumimo_envs.near_field.config import NearFieldConfig

#: The table of overlaps has this many steps for each beam of angle and each unit of bend.
_STEPS, _BEAMS, _BENDS = 8, 32, 16


@parameters
class Spaced(Agent[NearFieldConfig]):
    """Serves the strongest users whose beams keep clear of each other, from a tracker's estimates.

    It only picks users, so the tracker follows its own rule for effort.
    """

    needs = ("angle_rad", "distance_m", "angle_std_rad", "clear_power", "misses", "heard_age")
    #: The share of its power that a lost user is credited with, so that it fills a free place.
    hope: Fraction = 0.02
    #: A user's power is discounted by this share for each block since it was probed or served.
    staleness: NonNegative = 0.002
    #: Multiplies the interference that the geometry predicts.
    caution: NonNegative = 1.0

    def act(self, observation: Arrays) -> Array:
        """The greedy group for the powers that can be expected."""
        unseen = observation["heard_age"] * (observation["last_rate"] == 0)
        trust = np.where(observation["misses"] > 0, self.hope, 1 / (1 + self.staleness * unseen))
        powers = trust * np.maximum(observation["clear_power"], 1)
        overlaps = compute_beam_overlaps(observation, self.config)
        return select_spaced_group(
            powers * eligible_users(observation), overlaps, self.config, self.caution
        )


def compute_beam_overlaps(observation: Arrays, config: NearFieldConfig) -> Array:
    """(rows, users, users): |bᵢᴴbⱼ|² at the estimates, and 0 for i = j or a user not yet found."""
    position = observation["angle_rad"], observation["distance_m"]
    known = observation["angle_std_rad"], observation["clear_power"]
    bend_m = config.num_antennas**2 * config.wavelength_m / 16
    return _look_up_overlaps(
        *position, *known, config.num_antennas / 2, bend_m, _make_overlap_table()
    )


def select_spaced_group(
    powers: Array, overlaps: Array, config: NearFieldConfig, caution: float = 1.0
) -> Array:
    """Add the user who raises the predicted sum rate most, until none does.

    With L the sum of a user's overlaps with the group, its SINR is taken as P/(1 + P·L). A
    precoder instead costs it the share L of its power, and leaves a fifth of the interference.
    """
    nulls = config.precoder != "none"
    left = caution * (0.2 if nulls else 1.0)
    return _search_groups(
        powers.astype(np.float32), overlaps, config.user_limit, float(nulls), left
    )


@cache
def _make_overlap_table() -> Array:
    """|mean of exp(jπ(Δu·x + Δv·x²))|² over x in [−1, 1], by Δv and Δu. It holds for any array."""
    x, bends = (np.arange(256) + 0.5) / 128 - 1, np.arange(_STEPS * _BENDS)[:, None] / _STEPS
    spectra = np.fft.fft(np.exp(1j * np.pi * bends * x**2), 256 * _STEPS)[:, : _STEPS * _BEAMS]
    return (np.abs(spectra / 256) ** 2).astype(np.float32)


@kernel
def _look_up_overlaps(
    angle_rad: Array,
    distance_m: Array,
    angle_std_rad: Array,
    clear_power: Array,
    beams_per_sine: float,
    bend_m: float,
    table: Array,
) -> Array:
    row_count, users = angle_rad.shape
    overlaps = np.zeros((row_count, users, users), dtype=np.float32)
    sines = np.sin(angle_rad)
    for row in range(row_count):
        for i in range(users):
            for j in range(i if clear_power[row, i] else 0):
                if not clear_power[row, j]:
                    continue
                apart = abs(sines[row, i] - sines[row, j]) * beams_per_sine
                bend = bend_m * abs(
                    (1 - sines[row, i] ** 2) / distance_m[row, i]
                    - (1 - sines[row, j] ** 2) / distance_m[row, j]
                )
                overlap = 0.5 / (math.pi * apart) ** 2  # The mean of the far sidelobes.
                if apart < _BEAMS - 1:
                    # Nobody knows the angles well enough to sit in a null, so average round it.
                    blur = beams_per_sine * math.hypot(angle_std_rad[row, i], angle_std_rad[row, j])
                    blur, line = min(blur, 0.25), table[int(min(bend, _BENDS - 1) * _STEPS + 0.5)]
                    lower, upper = abs(apart - blur) * _STEPS + 0.5, (apart + blur) * _STEPS + 0.5
                    overlap = (line[int(lower)] + line[int(upper)]) / 2
                overlaps[row, i, j] = overlaps[row, j, i] = overlap
    return overlaps


@kernel
def _search_groups(powers: Array, overlaps: Array, limit: int, nulled: float, left: float) -> Array:
    row_count, users = powers.shape
    chosen = np.zeros((row_count, users), dtype=np.bool_)
    members, leaks = np.empty(limit, dtype=np.int64), np.empty(users)
    for row in range(row_count):
        leaks[:], best_product = 0.0, 1.0  # Products of 1 + SINR order groups as sum rates do.
        for size in range(limit):
            best = -1
            for k in range(users):
                if chosen[row, k] or powers[row, k] <= 0:
                    continue
                members[size], product = k, 1.0
                for m in range(size + 1):
                    i = members[m]
                    leak, power = leaks[i] + overlaps[row, i, k], powers[row, i]
                    product *= 1 + power * max(1 - nulled * leak, 0.0) / (1 + left * power * leak)
                if product > best_product:
                    best, best_product = k, product
            if best < 0:
                break
            members[size], chosen[row, best] = best, True
            for i in range(users):
                leaks[i] += overlaps[row, i, best]
    return chosen
