"""What a simulator asks of a channel predictor."""

from typing import Protocol

from mumimo_envs.arrays import Array


class CsiPredictor(Protocol):
    """Estimates the channel from soundings, which are noisy measurements at a steady period.

    Soundings and estimates are (rows, users, subbands, antennas) complex arrays. A system without
    subbands has one. Rows are separate episodes, so one row must never affect another.
    """

    def reset(self, error_power: float) -> None:
        """Start new episodes. `error_power` is the soundings' error over the channel's power."""

    def update(self, sounding: Array) -> None:
        """Take the next sounding. The array is the predictor's to keep.

        Args:
            sounding: (rows, users, subbands, antennas) complex, in noise amplitudes.
        """

    def predict(self, periods: float) -> Array:
        """The channel this many periods after the last sounding was measured: 0, 0.3 or 4, say.

        Args:
            periods: The time ahead, in sounding periods.
        """
