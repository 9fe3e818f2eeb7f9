"""Semi-orthogonal user selection (Yoo and Goldsmith, 2006)."""

from typing import ClassVar

import numpy as np

from mumimo_agents.tuned import SizedAgent
from mumimo_envs.arrays import Array, Arrays, as_complex
from mumimo_envs.compiled import kernel
from mumimo_envs.core.options import Fraction, parameters


@parameters
class SemiOrthogonal(SizedAgent):
    """Takes the largest channel outside the picks' span, and drops users too close to it.

    Semi-orthogonal user selection (Yoo and Goldsmith, 2006). With gₖ the part of channel hₖ
    outside the span of the picks, it picks p = argmax ‖gₖ‖, and keeps in play the users with
    |hₖᴴgₚ| / (‖hₖ‖‖gₚ‖) ≤ α. The cap on the group is our addition.
    """

    needs = ("channel",)
    tuned_as = "sus"
    hyperparameters: ClassVar = {"alpha": (0.8, [step / 20 for step in range(1, 21)])}
    #: α: the highest correlation with a pick's direction that keeps a user in play. None: tuned.
    alpha: Fraction | None = None

    def act(self, observation: Arrays) -> Array:
        """Pick until nobody is left or the group is full."""
        return _select(as_complex(observation["channel"]), float(self.values["alpha"]), self.size)


@kernel
def _select(channel: Array, alpha: float, limit: int) -> Array:
    row_count, users, antennas = channel.shape
    chosen = np.zeros((row_count, users), dtype=np.bool_)
    re, im = np.empty((users, antennas)), np.empty((users, antennas))
    whole, left = np.empty(users), np.empty(users)  # Powers; `left` is 0 for users out of play.
    for row in range(row_count):
        for k in range(users):
            total = 0.0
            for m in range(antennas):
                re[k, m], im[k, m] = channel[row, k, m].real, channel[row, k, m].imag
                total += re[k, m] ** 2 + im[k, m] ** 2
            whole[k] = left[k] = total
        for _ in range(limit):
            pick = np.argmax(left)
            length = left[pick]
            if length <= 0:
                break
            chosen[row, pick], left[pick] = True, 0.0
            for k in range(users):
                if left[k] <= 0:
                    continue
                x = y = 0.0
                for m in range(antennas):
                    x += re[pick, m] * re[k, m] + im[pick, m] * im[k, m]
                    y += re[pick, m] * im[k, m] - im[pick, m] * re[k, m]
                along = (x * x + y * y) / length
                left[k] -= along
                if along > alpha**2 * whole[k] or left[k] < 1e-12 * whole[k]:
                    left[k] = 0.0
                    continue
                x, y = x / length, y / length
                for m in range(antennas):
                    a, b = re[pick, m], im[pick, m]
                    re[k, m] -= x * a - y * b
                    im[k, m] -= x * b + y * a
    return chosen
