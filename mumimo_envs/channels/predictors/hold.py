"""No prediction."""

from mumimo_envs.arrays import Array


class Hold:
    """Takes the last sounding for the channel, however old it is."""

    def reset(self, error_power: float) -> None:
        """There is nothing to forget."""

    def update(self, sounding: Array) -> None:
        """Keep the sounding."""
        self._last = sounding

    def predict(self, periods: float) -> Array:
        """The last sounding."""
        return self._last
