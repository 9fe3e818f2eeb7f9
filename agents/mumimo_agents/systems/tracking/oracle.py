"""The scheduler of the tracking oracle."""

import numpy as np

from mumimo_agents.agent import Agent
from mumimo_envs.arrays import Array, Arrays, as_complex, eligible_users
from mumimo_envs.phy.precoding import compute_downlink_rates


class MatchedGreedy(Agent):
    """Adds the user who raises the sum rate most, with matched beams and the system's precoder."""

    needs = ("channel",)
    needs_options = ("precoder",)

    def act(self, observation: Arrays) -> Array:
        """Every candidate group's rates come from the simulator's own formula."""
        channel = as_complex(observation["channel"])
        (row_count, users), everyone = channel.shape[:2], np.arange(len(channel))
        gram = (channel @ channel.conj().swapaxes(1, 2)).astype(np.complex128)
        norms = np.sqrt(np.einsum("rkk->rk", gram).real) + 1e-20
        effective = (gram.conj() / norms[:, None, :]).astype(np.complex64)
        # Only the beams' inner products matter, and these short vectors have the same.
        unit = gram / (norms[:, :, None] * norms[:, None, :]) + 1e-5 * np.eye(users)
        beams = np.linalg.cholesky(unit).astype(np.complex64).reshape(-1, users)
        group, rate = np.empty((row_count, 0), dtype=np.int64), np.zeros(row_count)
        chosen, open_ = np.zeros((row_count, users), dtype=np.bool_), eligible_users(observation)
        for _ in range(self.config.user_limit):
            row, user = open_.nonzero()
            members = np.column_stack([group[row], user])
            block = effective[row[:, None, None], members[:, :, None], members[:, None, :]]
            numbers = row[:, None] * users + members
            trials = np.zeros((row_count, users))
            trials[open_] = compute_downlink_rates(
                block, block, numbers, beams, self.config.precoder
            ).sum(1)
            best = trials.argmax(axis=1)
            gains = trials[everyone, best] > rate
            group, rate = np.column_stack([group, best]), trials[everyone, best]
            chosen[everyone, best] |= gains
            open_ = open_ & ~chosen & gains[:, None]
        return chosen
