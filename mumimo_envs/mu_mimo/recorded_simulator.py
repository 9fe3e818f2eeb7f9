"""The MU-MIMO simulator on a recording. Only this one loads the libraries that read files."""

from mumimo_envs.channels.recorded.simulator import RecordingPlayback
from mumimo_envs.mu_mimo.simulator import MuMimoSimulator


class RecordedSimulator(RecordingPlayback, MuMimoSimulator):
    """Uplink scheduling on the channels of a file or an array."""
