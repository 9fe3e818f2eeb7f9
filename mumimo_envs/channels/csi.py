"""What the station knows of the channel: noisy soundings, and the estimates made from them."""

from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.channels.checks import validate_channel
from mumimo_envs.channels.predictors import CSI_PREDICTORS, CsiPredictor
from mumimo_envs.core.components import make_component
from mumimo_envs.core.streams import Streams


class BaseStationCsi:
    """A sounding is h + e, with e ~ CN(0, ε·‖h‖²/M · I) for each vector h of M antennas.

    ε is `error_db` as a power ratio, and None means no error. `predictor` is a name in
    `CSI_PREDICTORS`, a `module:object` or an object. Arrays are complex64, of shape
    (rows, users, subbands, antennas).
    """

    def __init__(self, predictor: Any, error_db: float | None) -> None:
        self._predictor: CsiPredictor = make_component(
            predictor, CSI_PREDICTORS, "CSI predictor", ["reset", "update", "predict"]
        )
        self._built_in = isinstance(predictor, str) and predictor in CSI_PREDICTORS
        self._error_power = 0.0 if error_db is None else 10 ** (error_db / 10)

    def reset(self, streams: Streams) -> None:
        """Start new episodes, whose errors are drawn from `streams`."""
        self._streams = streams
        self._predictor.reset(self._error_power)

    def measure(self, channel: Array) -> Array:
        """A fresh array of the channel with a new error. The predictor does not see it."""
        if not self._error_power:
            return channel.copy()
        # In double precision, since any amplitude that float32 holds may be squared here.
        floats = np.ascontiguousarray(channel).view(np.float32)
        energy = np.einsum("...a,...a->...", floats, floats, dtype=np.float64)
        spread = np.sqrt(energy / channel.shape[-1] * self._error_power)
        return channel + self._streams.complex_normal(*channel.shape[1:], scale=spread)

    def sound_channel(self, channel: Array) -> None:
        """Give the predictor a measurement of the true channel. Call it at a steady period."""
        self._shape = channel.shape
        self._predictor.update(self.measure(channel))

    def estimate(self, periods: float) -> Array:
        """The channel `periods` after the last sounding was measured. Do not change the array."""
        estimate = self._predictor.predict(periods)
        if self._built_in:
            return estimate
        axes = "rows, users, subbands, antennas"
        return validate_channel(estimate, self._shape, axes, "CSI predictor")


def count_csi_matrices(predictor: Any, entries: int = 128) -> int:
    """Count the channel-sized arrays of a `BaseStationCsi` with `entries` values for each user."""
    if predictor == "none":
        return 3
    window = getattr(predictor, "taps", 8) + 1
    return 7 + window + 4 * window**2 // entries
