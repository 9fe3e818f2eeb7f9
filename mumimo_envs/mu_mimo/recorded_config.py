"""Options of the MU-MIMO cell on a user's own channels."""

from typing import ClassVar

from mumimo_envs.channels.recorded.config import RecordingOptions, Simulated
from mumimo_envs.core.options import options
from mumimo_envs.mu_mimo.config import MuMimoConfig


@options
class RecordedConfig(RecordingOptions, MuMimoConfig):
    """The MU-MIMO cell on recorded channels. An environment's `config` has every size filled in."""

    default_config: ClassVar[MuMimoConfig] = MuMimoConfig()

    min_distance_m: Simulated = None
    cell_radius_m: Simulated = None
    min_move_m: Simulated = None
    max_move_m: Simulated = None
    reference_distance_m: Simulated = None
    path_loss_exponent: Simulated = None
    shadowing_db: Simulated = None
    num_paths: Simulated = None
    angle_spread_deg: Simulated = None
    carrier_ghz: Simulated = None

    def __post_init__(self) -> None:
        """There is no geometry to check. The rest is checked against the recording."""

    def find_mismatches(self, steps: int) -> dict[str, str]:
        """A delay needs channels that change."""
        still = self.csi_delay > 0 and steps == 1
        return {"csi_delay": "has no time axis, so a delay would change nothing"} if still else {}
