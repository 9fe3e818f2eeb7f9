"""Compares our MCS table, EESM and error curves with Sionna's, and fails if they are too far apart.

Run it as `python -m benchmarks.block_errors`. It prints a table of docs/results/traffic.md.
"""

import sys

import numpy as np
import torch
from sionna.phy.nr.utils import decode_mcs_index
from sionna.sys import EESM, PHYAbstraction

from mumimo_envs.phy.link_adaptation import EFFICIENCY, HALF_DB, compute_effective_sinr

TABLE, DOWNLINK, BLOCK_BITS = 2, 1, 2000


def measure_efficiency_gap() -> float:
    """The largest difference in bits for each symbol."""
    bits, rate = decode_mcs_index(torch.arange(len(EFFICIENCY)), TABLE, is_pusch=False)
    return float(np.abs((bits * rate).numpy() - EFFICIENCY).max())


def measure_eesm_gap_db() -> float:
    """The largest difference over random blocks of 8 subbands, around each MCS's working point."""
    mcs = np.arange(len(EFFICIENCY)).repeat(100)
    spread_db = np.random.default_rng(0).uniform(-5, 5, (len(mcs), 8))
    sinrs = 10 ** ((HALF_DB[mcs, None] + spread_db) / 10)
    # (symbols, subcarriers, users, streams)
    grid = torch.tensor(sinrs.T)[None, :, :, None]
    theirs = EESM(precision="double")(grid, torch.tensor(mcs), TABLE).numpy()
    ours = np.array(
        [compute_effective_sinr(s, np.ones(8), m) for s, m in zip(sinrs, mcs, strict=True)]
    )
    return float(np.abs(10 * np.log10(ours / theirs)).max())


def measure_curve_gaps_db() -> list[float]:
    """For each MCS that Sionna has a curve of: our SINR at which half fail, less theirs."""
    curves = PHYAbstraction().bler_table["category"][DOWNLINK]["index"][TABLE]["MCS"]
    gaps = []
    for mcs, curve in curves.items():
        errors, sinrs_db = np.array(curve["CBS"][BLOCK_BITS]["BLER"]), np.array(curve["SNR_db"])
        below = np.flatnonzero(errors < 0.5)[0]
        pair = [below, below - 1]
        gaps.append(HALF_DB[mcs] - np.interp(0.5, errors[pair], sinrs_db[pair]))
    return gaps


def main() -> None:
    """Print the table."""
    halves = measure_curve_gaps_db()
    checks = {
        "Efficiency of each MCS (bits a symbol)": (measure_efficiency_gap(), 1e-6),
        "Effective SINR of 2,800 random blocks (dB)": (measure_eesm_gap_db(), 1e-4),
        f"SINR at which half of the blocks fail, {len(halves)} MCSs (dB)": (
            max(np.abs(halves)),
            0.8,
        ),
    }
    for name, (gap, allowed) in checks.items():
        print(f"{name}: differs from Sionna by up to {gap:.2g}, and {allowed:g} is allowed.")
    if not all(gap <= allowed for gap, allowed in checks.values()):
        sys.exit("A difference is larger than allowed.")


if __name__ == "__main__":
    main()
