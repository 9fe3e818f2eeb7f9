"""Options of the traffic environment on a user's own channels."""

import math

from mumimo_envs.channels.recorded.config import FROM_RECORDING, RecordingOptions, Simulated
from mumimo_envs.core.options import Count, options
from mumimo_envs.traffic.config import TrafficConfig


@options
class RecordedTrafficConfig(RecordingOptions, TrafficConfig):
    """Traffic on recorded channels: a time step is a slot, and subcarriers give the subbands."""

    num_subbands: Count = FROM_RECORDING

    min_distance_m: Simulated = None
    cell_radius_m: Simulated = None
    sector_deg: Simulated = None
    reference_distance_m: Simulated = None
    path_loss_exponent: Simulated = None
    shadowing_db: Simulated = None
    num_paths: Simulated = None
    angle_spread_deg: Simulated = None
    delay_spread_ns: Simulated = None
    speed_kmh: Simulated = None
    carrier_ghz: Simulated = None
    antenna_rows: Simulated = None
    polarisations: Simulated = None
    indoor_share: Simulated = None

    @property
    def default_config(self) -> TrafficConfig:  # type: ignore[override]
        """The simulated cell, with users in proportion to the downlink's share: 24 under DDDSU."""
        users = math.ceil(TrafficConfig.num_users * self.tdd_frame.downlink_share)
        return TrafficConfig(num_users=users)

    def _check_geometry(self) -> None:
        """There is none."""

    def find_mismatches(self, steps: int) -> dict[str, str]:
        """A delay needs channels that change."""
        is_unused = steps == 1 and self.csi_delay not in (0, self.default_config.csi_delay)
        return (
            {"csi_delay": "has no time axis, so a delay would change nothing"} if is_unused else {}
        )
