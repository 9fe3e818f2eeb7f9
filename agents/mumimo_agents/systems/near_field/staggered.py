"""A near-field scheduler that helps the `kl-ucb` trainer to a good start."""

import numpy as np

from mumimo_agents.agent import Agent
from mumimo_envs.arrays import Array, Arrays, eligible_users, top_k


class Staggered(Agent):
    """Brings in one new user a block until all are heard, then serves the strongest.

    Under `kl-ucb` each newcomer sets off a sweep of every codeword, which all served users hear.
    Users who have heard only one sweep later mistake beams of noise for promising ones.
    """

    needs = ("beam_power", "battery")
    needs_options = ("battery_j",)

    def act(self, observation: Arrays) -> Array:
        """While newcomers wait, the other places go to those who have spent least."""
        limit, eligible = self.config.user_limit, eligible_users(observation)
        strongest = observation["beam_power"].max(axis=2)
        is_measured = eligible & (strongest > 0)
        waiting = eligible & ~is_measured
        room = np.maximum(limit - is_measured.sum(axis=1, keepdims=True), 1)
        newcomers = waiting & (waiting.cumsum(axis=1) <= room)
        rested = observation["battery"] if self.config.battery_j else -observation["average_rate"]
        scores = np.where(waiting.any(axis=1, keepdims=True), rested, strongest)
        return top_k(np.where(newcomers, np.inf, scores), limit, is_measured | newcomers)
