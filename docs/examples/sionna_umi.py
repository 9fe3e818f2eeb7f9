"""Write umi.npy: 3GPP TR 38.901 urban micro uplink channels from Sionna, for RecordedMUMIMO-v0."""

import numpy as np
from sionna.phy import config
from sionna.phy.channel import gen_single_sector_topology
from sionna.phy.channel.tr38901 import AntennaArray, UMi

DROPS, USERS, ANTENNAS, STEPS = 200, 24, 16, 50
CARRIER_HZ, STEP_S, SPEED_M_S = 3.5e9, 5e-3, 3 / 3.6

config.seed = 0
station = AntennaArray(1, ANTENNAS, "single", "V", "38.901", CARRIER_HZ)
handset = AntennaArray(1, 1, "single", "V", "omni", CARRIER_HZ)

drops = []
for _ in range(DROPS):
    # A model that is used again keeps its line-of-sight states, and drops should be independent.
    model = UMi(CARRIER_HZ, "low", handset, station, "uplink")
    speeds = {"min_ut_velocity": SPEED_M_S, "max_ut_velocity": SPEED_M_S}
    model.set_topology(*gen_single_sector_topology(1, USERS, "umi", **speeds))
    # (batch, station, antenna, user, user's antenna, path, time)
    paths, _ = model(STEPS, 1 / STEP_S)
    # At the carrier itself, the frequency response is the sum of the paths.
    drops.append(paths[0, 0, :, :, 0].sum(dim=2).cpu().numpy())
np.save("umi.npy", np.stack(drops))  # (drop, antenna, user, time)
