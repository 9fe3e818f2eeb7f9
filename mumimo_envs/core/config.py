"""The options that every system has."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.options import Count, Decibels, options


@options
class SystemConfig:
    """Public configuration: `gym.make` keywords are its fields, and agents may read it."""

    #: Single-antenna users.
    num_users: Count
    #: Antennas of the base station.
    num_antennas: Count
    #: Signal-to-noise ratio at one antenna.
    snr_db: Decibels
    #: Steps in an episode.
    horizon: Count
    #: A name, `module:object` or object. Each system defines the protocol.
    channel_model: Any = None
    #: Your own `reward(config, outcome)`, in place of the system's.
    reward: Any = None

    def resolved(self) -> Self:
        """This config with whatever follows from its files filled in."""
        return self

    @classmethod
    def recover_keywords(cls, stored_options: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords for a config whose every field was stored, less any derived field.

        Args:
            stored_options: The config's fields, as a run or a result stored them.
        """
        return dict(stored_options)

    def held_out_options(
        self, trained_on: Sequence[Mapping[str, Any]], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Options to add to `given`, so that test episodes avoid what a run has seen.

        `trained_on` holds the saved config of each setting that the run trained or was tuned on.
        It raises if only a change to `given` would do. Simulated channels need nothing.
        """
        return {}

    def shortened(self, horizon: int) -> dict[str, Any]:
        """The options that only cut episodes to `horizon` steps, or `settling_steps` if more."""
        return {"horizon": min(max(horizon, self.settling_steps), self.horizon)}

    @property
    def settling_steps(self) -> int:
        """Shorter episodes would rank agents differently, so none is cut below this."""
        return 0

    @property
    def num_cells(self) -> int:
        """Above 1, an episode is a network of this many cells, each with its own base station.

        The other members, `num_users` and `action_choices` among them, then describe one cell, and
        the simulator has a row for each. `core.cells` gives the layout of the network's arrays.
        """
        return 1

    @property
    def action_choices(self) -> Array:
        """How many values each entry of the action has: (users,), or (users, entries).

        The action space is the `MultiDiscrete` of these, flattened user by user.
        """
        return np.full(self.num_users, 2)

    @property
    def default_levels(self) -> tuple[int, ...]:
        """The default of each of a user's last entries that an action may leave out.

        Such an entry sets a level, such as an MCS backoff, and requests nothing.
        """
        return ()

    @property
    def request_choices(self) -> Array:
        """`action_choices` without the entries of `default_levels`."""
        choices, level_count = self.action_choices, len(self.default_levels)
        return choices[:, :-level_count] if level_count else choices

    def get_feedback_step(self, step: int) -> int:
        """The first step at which the base station knows the reward of `step`. Both are from 0."""
        return step + 1

    @property
    def user_limit(self) -> int:
        """The most users that one step can serve, on each resource if there are several."""
        return min(self.num_users, self.num_antennas)

    @property
    def snr(self) -> float:
        """`snr_db` as a power ratio."""
        return 10 ** (self.snr_db / 10)

    @property
    def peak_rate(self) -> float:
        """log₂(1 + antennas · snr): a typical user's rate when served alone, in bit/s/Hz."""
        return math.log2(1 + self.num_antennas * self.snr)

    def memory_bytes(self, rows: int) -> int:
        """An upper estimate of the memory that a simulator of `rows` rows needs."""
        return rows * self.num_users * (128 * self.num_antennas + 200)
