"""Independent Rayleigh fading."""

from mumimo_envs.arrays import Array
from mumimo_envs.mu_mimo.channels.moving import MovingUsers


class Rayleigh(MovingUsers):
    """h = √(snr·β)·u, with u ~ CN(0, I) new each step."""

    def fade(self, amplitude: Array, travel_m: Array) -> Array:
        """Draw u for every step."""
        shape = (*amplitude.shape[1:], self.config.num_antennas)
        return self.streams.complex_normal(*shape, scale=amplitude)
