"""What being served costs a user (Eq. 6), for the simulator and for agents that ration charge.

Rates are in bit/s/Hz. `spare_j` and the functions after it take torch tensors as well as arrays.
"""

from typing import Any, NamedTuple

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.compiled import dual_use, kernel
from mumimo_envs.near_field.config import NearFieldConfig


class _EnergyModel(NamedTuple):
    """What a kernel passes in place of the config."""

    block_energy_j: float
    outage_rate: float


@dual_use
def paid_rate(config: NearFieldConfig | _EnergyModel, rates: Any) -> Any:
    """The rate that a block's energy is computed at: never below `outage_rate`."""
    return np.maximum(rates, max(config.outage_rate, 1e-30))


@dual_use
def block_cost_j(config: NearFieldConfig | _EnergyModel, rates: Any) -> Any:
    """power · data / (bandwidth · paid rate): what one block at each rate takes from a battery."""
    return config.block_energy_j / paid_rate(config, rates)


def spare_j(config: NearFieldConfig, charge_j: Any) -> Any:
    """The charge that can be spent before the user stops being eligible."""
    return (charge_j - config.battery_threshold_j).clip(min=0)


def break_even_rate(
    config: NearFieldConfig, charge_j: Any, blocks_left: Any, overdraft_j: Any = 1e-3
) -> Any:
    """The lowest rate at which the charge would pay for every block left, or 0 if none drains.

    `overdraft_j` may be spent below the threshold, as the block that crosses it is still served.
    """
    rate = config.block_energy_j * blocks_left / (spare_j(config, charge_j) + overdraft_j)
    return rate * (config.battery_j is not None)


def rate_when_served(config: NearFieldConfig, charge_j: Any, summed_rate: Any) -> Any:
    """A user's usual rate so far, or 0 if it has spent nothing.

    A block at rate E costs energy ∝ 1/E, so the rate summed over the energy spent is about E².
    """
    spent_j = config.capacity_j - charge_j
    return (summed_rate * config.block_energy_j / (spent_j + 1e-6)) ** 0.5 * (spent_j > 0)


class Batteries:
    """The charge of every user in a batch."""

    def __init__(self, config: NearFieldConfig, row_count: int) -> None:
        self.charge_j = np.full((row_count, config.num_users), config.capacity_j)
        #: (rows, users) mask of the users whose charge has not fallen below the threshold.
        self.eligible = np.ones(self.charge_j.shape, dtype=np.bool_)
        # Energy buys energy/power seconds on the air, at bandwidth · rate bits a second.
        hertz_per_watt = config.bandwidth_mhz * 1e6 / config.power_w
        self._constants = (
            *(config.block_energy_j, config.outage_rate, hertz_per_watt),
            *(config.battery_threshold_j, config.battery_j is not None),
        )

    def spend_energy(self, served: Array, rates: Array) -> Arrays:
        """Drain the served users. Returns (rows,) `energy_j`, `bits` and `eligible_users`."""
        row_count = len(served)
        energy_j, bits, counts = (
            np.empty(row_count),
            np.empty(row_count),
            np.empty(row_count, np.int64),
        )
        _spend_energy(
            served, rates, self.charge_j, self.eligible, energy_j, bits, counts, *self._constants
        )
        return {"eligible_users": counts, "energy_j": energy_j, "bits": bits}


@kernel
def _spend_energy(
    served: Array,
    rates: Array,
    charge_j: Array,
    eligible: Array,
    energy_j: Array,
    bits: Array,
    eligible_counts: Array,
    block_energy_j: float,
    outage_rate: float,
    hertz_per_watt: float,
    threshold_j: float,
    drains: bool,
) -> None:
    model = _EnergyModel(block_energy_j, outage_rate)
    for row in range(len(served)):
        energy_j[row] = bits[row] = eligible_counts[row] = 0
        for k in range(served.shape[1]):
            if served[row, k]:
                spent_j = min(block_cost_j(model, rates[row, k]), charge_j[row, k])
                energy_j[row] += spent_j
                bits[row] += spent_j * rates[row, k] * hertz_per_watt
                if drains:
                    charge_j[row, k] -= spent_j
                    eligible[row, k] = charge_j[row, k] >= threshold_j and charge_j[row, k] > 0
            eligible_counts[row] += eligible[row, k]
