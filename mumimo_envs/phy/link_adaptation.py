"""How many bits a block can carry, and how often it fails.

An MCS (modulation and coding scheme) sets the bits that each symbol carries, its efficiency. The
28 here are table 2 of 3GPP TS 38.214. Their β values are those of Sionna 2.2, and `HALF_DB` is a
fit to its LDPC curves for blocks of 2,000 bits. `benchmarks/block_errors.py` compares the two.
"""

import math

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel

# Bits for each symbol: (code rates × 1024, the β of each).
_TABLE = {
    2: ((120, 193, 308, 449, 602), (1.6, 1.63, 1.67, 1.73, 1.79)),
    4: ((378, 434, 490, 553, 616, 658), (4.27, 4.71, 5.16, 5.66, 6.16, 6.5)),
    6: (
        (466, 517, 567, 616, 666, 719, 772, 822, 873),
        (10.97, 12.92, 14.96, 17.06, 19.33, 21.85, 24.51, 27.14, 29.94),
    ),
    8: (
        (682.5, 711, 754, 797, 841, 885, 916.5, 948),
        (56.48, 65, 78.58, 92.48, 106.27, 118.74, 126.36, 132.54),
    ),
}
EFFICIENCY = np.array([bits * rate / 1024 for bits, (rates, _) in _TABLE.items() for rate in rates])
BETA = np.array([beta for _, betas in _TABLE.values() for beta in betas])
#: The effective SINR at which half of the blocks fail.
HALF_DB = 10 * np.log10(2**EFFICIENCY - 1) + 1.13 + 0.156 * EFFICIENCY
_WIDTH_DB = 0.2


def compute_required_sinrs(error_rate: float) -> Array:
    """For each MCS, the effective SINR (a power ratio) that gives this `compute_error_rate`."""
    return 10 ** ((HALF_DB + _WIDTH_DB * math.log(1 / error_rate - 1)) / 10)


@kernel
def compute_effective_sinr(sinrs: Array, symbols: Array, mcs: int) -> float:
    """EESM: the flat SINR that fails as often as a block with these SINRs on so many `symbols`.

    −β·ln mean(exp(−SINR/β)) over the symbols, all as power ratios. Taking out the least SINR keeps
    it from underflowing.
    """
    min_sinr, summed, symbol_count = np.inf, 0.0, 0.0
    for sinr in sinrs:
        min_sinr = min(min_sinr, sinr)
    for i in range(len(sinrs)):
        summed += symbols[i] * math.exp(max((min_sinr - sinrs[i]) / BETA[mcs], -50.0))
        symbol_count += symbols[i]
    return min_sinr - BETA[mcs] * math.log(summed / symbol_count)


@kernel
def compute_error_rate(sinr: float, mcs: int) -> float:
    """1 / (1 + exp((the effective SINR in dB − half) / 0.2 dB))."""
    return 1 / (1 + math.exp((10 * math.log10(max(sinr, 1e-30)) - HALF_DB[mcs]) / _WIDTH_DB))


@kernel
def select_mcs(sinrs: Array, symbols: Array, required: Array) -> int:
    """The highest MCS whose effective SINR reaches its entry of `required`, or else 0."""
    bound = 0.0  # No effective SINR exceeds the mean, and none grows as β falls.
    for i in range(len(sinrs)):
        bound += sinrs[i] * symbols[i]
    bound /= symbols.sum()
    for mcs in range(len(required) - 1, 0, -1):
        if bound >= required[mcs]:
            bound = compute_effective_sinr(sinrs, symbols, mcs)
            if bound >= required[mcs]:
                return mcs
    return 0


@kernel
def count_block_bits(mcs: int, symbols: int) -> int:
    """What a block of this many symbols holds."""
    return int(EFFICIENCY[mcs] * symbols)


@kernel
def find_lowest_mcs(bits: int, symbols: int) -> int:
    """The lowest MCS at which this many symbols hold `bits`, or else the highest."""
    mcs = 0
    while mcs < len(EFFICIENCY) - 1 and count_block_bits(mcs, symbols) < bits:
        mcs += 1
    return mcs
