"""What a scheduler can learn of each user's channel from the estimates that it is shown."""

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.compiled import kernel
from mumimo_envs.phy.downlink import inner
from mumimo_envs.phy.lanes import pad_to_lanes
from mumimo_envs.traffic.config import TrafficConfig

_MEMORY = 10  # Running means forget after about this many updates.
_SOUNDINGS_PER_OVERLAP = 8  # Directions change slowly, and comparing them is dear.


class ChannelStatistics:
    """Follows a batch of episodes. It is told no speed and no ray."""

    def __init__(self, config: TrafficConfig, row_count: int) -> None:
        self._delay, self._soundings = config.csi_delay, 0
        self._before: Array = np.zeros(0)  # The last slot's estimate.
        shape = (row_count, config.num_users)
        #: The SNR if served alone, averaged over the subbands.
        self.snr = np.zeros(shape, dtype=np.float32)
        #: The share of an estimate's power that the next sounding moves to another direction.
        self.prediction_error = np.zeros(shape, dtype=np.float32)
        #: (rows, users, users): how much of one user's direction another shares. It is 1 between
        #: users who are heard from everywhere, and up to the number of antennas.
        self.overlap = np.zeros((*shape, config.num_users), dtype=np.float32)

    def update(self, observation: Arrays) -> None:
        """Call this in every slot."""
        channel = observation["channel"]
        if not self._soundings or observation["csi_age"][0, 0] == self._delay:
            vectors = np.ascontiguousarray(channel, dtype=np.float32).view(np.complex64)
            now = pad_to_lanes(vectors)
            before = pad_to_lanes(self._before.view(np.complex64)) if self._soundings else now
            weight = 1 / min(max(self._soundings, 1), _MEMORY)
            _compare(before, now, weight, self.snr, self.prediction_error)
            updates, since = divmod(self._soundings, _SOUNDINGS_PER_OVERLAP)
            if not since:
                self.overlap += (_fill_overlaps(vectors) - self.overlap) / min(updates + 1, _MEMORY)
            self._soundings += 1
        self._before = np.ascontiguousarray(channel, dtype=np.float32)


def _fill_overlaps(channel: Array) -> Array:
    """antennas · tr(RₖRⱼ), with R a user's covariance over the subbands, scaled to a trace of 1."""
    row_count, users, _, antennas = channel.shape
    floats = channel.view(np.float32).reshape(row_count, users, -1)
    unit = (
        channel * (1 / np.sqrt(np.einsum("rui,rui->ru", floats, floats) + 1e-30))[..., None, None]
    )
    covariance = (unit.swapaxes(2, 3) @ unit.conj()).view(np.float32).reshape(row_count, users, -1)
    return antennas * (covariance @ covariance.swapaxes(1, 2))


@kernel
def _compare(before: Array, now: Array, weight: float, snr: Array, prediction_error: Array) -> None:
    row_count, users, subbands, _ = now.shape
    for row in range(row_count):
        for user in range(users):
            power = correlation = 0.0
            for b in range(subbands):
                at = (row, user, b)
                x, y = inner(before, at, now, at)
                power += inner(now, at, now, at)[0]
                correlation += (np.float64(x) ** 2 + np.float64(y) ** 2) / (
                    inner(before, at, before, at)[0] + 1e-30
                )
            snr[row, user] = power / subbands
            moved = max(1 - correlation / power, 0.0) if power else 0.0
            prediction_error[row, user] += weight * (moved - prediction_error[row, user])
