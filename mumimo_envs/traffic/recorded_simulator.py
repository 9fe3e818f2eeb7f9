"""The traffic simulator on a recording. Only this one loads the libraries that read files."""

from mumimo_envs.channels.recorded.simulator import RecordingPlayback
from mumimo_envs.traffic.simulator import TrafficSimulator


class RecordedTrafficSimulator(RecordingPlayback, TrafficSimulator):
    """Downlink scheduling with queues, on the channels of a file or an array."""
