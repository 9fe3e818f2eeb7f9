# my_subbands.py
import numpy as np

import mumimo_envs
from mumimo_envs.core import spaces
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import Count, Decibels, options
from mumimo_envs.core.simulator import Service, Simulator
from mumimo_envs.core.streams import Streams
from mumimo_envs.core.system import System


@options
class SubbandConfig(SystemConfig):
    num_users: Count = 4
    num_antennas: Count = 1  # So each subband takes one user.
    num_subbands: Count = 3
    snr_db: Decibels = 10.0
    horizon: Count = 20

    @property
    def action_choices(self):
        return np.full((self.num_users, self.num_subbands), 2)


class SubbandSimulator(Simulator):
    """Each user fades by itself on each subband."""

    def observation_spaces(self):
        return {"snr": spaces.magnitudes(*self.config.action_choices.shape)}

    def blank_info(self):
        return {"energy_j": np.zeros(self.rows)}

    def start(self, episodes):
        self.streams = Streams.of(episodes, "channel")

    def advance(self):
        fading = self.streams.complex_normal(*self.config.action_choices.shape)
        self.snr = self.config.snr * np.abs(fading) ** 2

    def observe(self):
        return {"snr": self.snr.astype(np.float32)}

    def serve(self, action):  # A (rows, users, subbands) mask, within the limit on each subband.
        rates = np.mean(action * np.log2(1 + self.snr), axis=2, dtype=float)
        return Service(action.any(axis=2), rates, rates, {"energy_j": 0.1 * action.sum((1, 2))})


def best_on_each(observation):
    """Give each subband to the user with the highest SNR."""
    return (observation["snr"] == observation["snr"].max(axis=0)).ravel()


SUBBANDS = System(config_type=SubbandConfig, simulator=SubbandSimulator)
mumimo_envs.register("Subbands-v0", SUBBANDS)
