"""What all systems share: the user limit, running totals and the reward."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces as gym_spaces
from gymnasium.error import ResetNeeded

from mumimo_envs.arrays import Array, Arrays, top_k
from mumimo_envs.compiled import kernel
from mumimo_envs.core import spaces
from mumimo_envs.core.actions import list_action_shapes, read_requests
from mumimo_envs.core.components import make_component
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.memory import require_memory
from mumimo_envs.core.outcome import Outcome, Reward
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.core.traces import Histogram
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.fairness import compute_jain_index

_FLOAT, _BOOL = np.dtype(np.float32), np.dtype(np.bool_)
# Planes of the ledger. They share an array, as each array that a kernel takes costs time.
_LAST, _TOTAL, _TOTAL_BEFORE_OVERHEAD = range(3)


class Service(NamedTuple):
    """A system's answer to an action, as fresh arrays. Rates are (rows, users), in bit/s/Hz."""

    #: (rows, users) mask of who was served.
    scheduled: Array
    #: What the station learns: the observation's `last_rate` and `average_rate` follow from it.
    rates_before_overhead: Array
    #: After overhead. The reward and the metrics follow from these.
    rates: Array
    #: The keys of `blank_info`.
    info: Arrays


def sum_rate(config: Any, outcome: Outcome) -> Array:
    """The sum of the rates after overhead, in bit/s/Hz."""
    return outcome.sum_rate


class Simulator[C: SystemConfig](ABC):
    """A batch of episodes that start and end together. A subclass supplies the physics.

    Args:
        config: The environment's options.
        rows: The number of episodes in the batch.
    """

    default_reward: ClassVar[Reward] = sum_rate
    #: Other rewards that the `reward` option may name.
    named_rewards: ClassVar[dict[str, Reward]] = {}
    #: (rows, users) mask of who may be served now.
    eligible: Array
    #: Unless it is None, each step appends a (rows, users) array for each trace column.
    traced_steps: list[Arrays] | None = None

    def __init__(self, config: C, rows: int) -> None:
        require_memory(
            config.memory_bytes(rows),
            f"{rows} × {config.num_users} users × {config.num_antennas} antennas",
            "Use fewer antennas, users or parallel environments.",
        )
        self.config, self.rows = config, rows
        choices = config.action_choices
        self.action_space = gym_spaces.MultiDiscrete(choices.ravel())
        self.action_shapes = list_action_shapes(config)
        self._choices = self.action_space.nvec
        self._binary = bool((choices == 2).all())
        self._request_shape = (rows, *choices.shape)
        self.eligible = np.ones((rows, config.num_users), dtype=np.bool_)
        self.steps = 0
        self.started = False
        reward = type(self).default_reward if config.reward is None else config.reward
        self._reward: Reward = make_component(
            reward, self.named_rewards, "reward function", ["__call__"]
        )
        ours = config.reward is None or (isinstance(reward, str) and reward in self.named_rewards)
        self._foreign_reward = not ours
        self._limit = config.user_limit

    @property
    def last_rates(self) -> Array:
        """(rows, users): the rates of the last step, after overhead."""
        return self._rate_totals[_LAST]

    @property
    def total_rates(self) -> Array:
        """(rows, users): the same, summed over the episode."""
        return self._rate_totals[_TOTAL]

    def observation_space(self) -> Any:
        """One episode's observation, as a `Dict` space."""
        users = self.config.num_users
        common = {
            "last_rate": spaces.magnitudes(users),
            "average_rate": spaces.magnitudes(users),
            "progress": spaces.fractions(1),
        }
        return gym_spaces.Dict({**common, **self.observation_spaces()})

    def reset(self, episodes: Sequence[Episode]) -> Arrays:
        """Start one episode in each row, and return the first observation.

        Args:
            episodes: One name for each row.
        """
        self.started, self.steps = False, 0
        if self.traced_steps:
            self.traced_steps.clear()
        self._limit_streams = Streams.of(episodes, "limit")
        self.last_scheduled = np.zeros_like(self.eligible)
        self._rate_totals = np.zeros((3, *self.eligible.shape))
        self._violations = np.zeros(self.rows)
        self.start(episodes)
        self.advance()
        self.started = True
        zeros = np.zeros(self.eligible.shape, dtype=np.float32)
        progress = np.zeros((self.rows, 1), dtype=np.float32)
        common = {"last_rate": zeros, "average_rate": zeros.copy(), "progress": progress}
        return self.observe() | common

    def step(self, action: Array) -> tuple[Arrays, Array, Arrays]:
        """Take the (rows, entries) action. Returns the observation, the reward and the info.

        Args:
            action: Integers with the rows on the first axis, each below its `action_choices`.
        """
        if not self.started or self.steps == self.config.horizon:
            state = "has ended" if self.started else "has not started"
            raise ResetNeeded(f"The episode {state}. Call reset() before step().")
        admitted, violation = self.admit(action)
        scheduled, before_overhead, rates, info = (
            self.serve(admitted)
            if self.traced_steps is None
            else self._serve_and_trace(admitted, self.traced_steps)
        )
        self.steps += 1
        shape = rates.shape
        sum_rate, fairness = np.empty(self.rows), np.empty(self.rows)
        last_rate, average_rate = np.empty(shape, _FLOAT), np.empty(shape, _FLOAT)
        progress = np.empty((self.rows, 1), _FLOAT)
        _record_step(
            scheduled,
            before_overhead,
            rates,
            self.steps,
            self.config.horizon,
            self.last_scheduled,
            self._rate_totals,
            sum_rate,
            fairness,
            last_rate,
            average_rate,
            progress,
        )
        outcome = Outcome(
            self.steps,
            scheduled,
            rates,
            self.total_rates,
            sum_rate,
            fairness,
            violation,
            self._violations,
            info,
        )
        if self._foreign_reward:  # It may work in place.
            outcome = copy.deepcopy(outcome)
        reward = np.array(self._reward(self.config, outcome), dtype=np.float64)
        if reward.shape != (self.rows,) or not _is_finite(reward):
            raise MumimoError(
                f"The reward function must return {self.rows} finite number(s), one for each "
                f"row of the batch, but returned {reward!r}."
            )
        if self.steps < self.config.horizon:
            self.advance()
        observation = self.observe()
        observation["last_rate"] = last_rate
        observation["average_rate"] = average_rate
        observation["progress"] = progress
        info["scheduled"], info["rates"], info["sum_rate"] = scheduled, rates, sum_rate
        info["fairness"], info["violation"] = fairness, violation
        return observation, reward, info

    def _serve_and_trace(self, action: Array, traced_steps: list[Arrays]) -> Service:
        state = copy.deepcopy(self.trace_state())
        service = self.serve(action)
        common = {"scheduled": service.scheduled, "rate": service.rates}
        traced_steps.append(copy.deepcopy(common | self.trace_service(service)) | state)
        return service

    def reset_info(self) -> Arrays:
        """Zeros under the keys of a step's `info`. Data set recorders need the keys to match."""
        row_count, shape = self.rows, self.eligible.shape
        return self.blank_info() | {
            "scheduled": np.zeros(shape, _BOOL),
            "rates": np.zeros(shape),
            "sum_rate": np.zeros(row_count),
            "fairness": np.zeros(row_count),
            "violation": np.zeros(row_count, _BOOL),
        }

    def action_masks(self) -> Array:
        """(rows, Σ choices): which values of each entry are allowed. 0 always is."""
        choices = self._choices
        masks = self.eligible.repeat(choices.reshape(self.config.num_users, -1).sum(axis=1), axis=1)
        masks[:, choices.cumsum() - choices] = True
        return masks

    def picture(self, row: int) -> Array:
        """A picture of one row: (height, width, 3) uint8.

        Args:
            row: The index of an episode in the batch.
        """
        if not self.started:
            raise ResetNeeded("The episode has not started. Call reset() before render().")
        return self.draw(row)

    def admit(self, action: Array) -> tuple[Array, Array]:
        """What `serve` gets, shaped `(rows, *action_choices.shape)`, and who broke the limit.

        Each column of the action is a resource, and an entry above 0 asks for it. Refused entries
        become 0. An action that only picks users asks for every resource.

        Args:
            action: Integers with the rows on the first axis, each below its `action_choices`.
        """
        if action.shape[1] != len(self._choices):
            action = action.repeat(len(self._choices) // action.shape[1], axis=1)
        granted, violation = self.grant(action, self._choices)
        if not self._binary:
            granted = np.where(granted, action, 0).astype(np.int64)
        return granted.reshape(self._request_shape), violation

    def grant(self, action: Array, choices: Array) -> tuple[Array, Array]:
        """Drop requests for ineligible users, then cut each resource's excess down at random.

        action: (rows, users · resources), each entry below its `choices`. Returns a mask of that
        shape, and the (rows,) mask of who asked for more than `user_limit` on some resource.
        """
        requests, users = np.ascontiguousarray(action, dtype=np.float64), self.config.num_users
        granted, violation = np.empty(requests.shape, _BOOL), np.empty(self.rows, _BOOL)
        violators, bad = read_requests(
            requests, choices, self.eligible, self._limit, granted, violation
        )
        if bad >= 0:
            entry = bad % len(choices)
            allowed = "0 or 1" if choices[entry] == 2 else f"from 0 to {choices[entry] - 1}"
            raise MumimoError(
                f"Each entry of an action must be {allowed}, but user "
                f"{entry * users // len(choices)} has {action.flat[bad]}."
            )
        if violators:
            uniform_samples = self._limit_streams.uniform(len(choices), where=violation).reshape(
                -1, users
            )
            asked = granted[violation].reshape(violators, users, -1).swapaxes(1, 2)
            winners = top_k(uniform_samples, self._limit, asked.reshape(-1, users)).reshape(
                asked.shape
            )
            granted[violation] = winners.swapaxes(1, 2).reshape(violators, -1)
            self._violations = self._violations + violation
        return granted, violation

    @abstractmethod
    def observation_spaces(self) -> dict[str, gym_spaces.Box]:
        """The spaces of the keys that `observe` returns."""

    def blank_info(self) -> Arrays:
        """Zeros under the system's own `info` keys, with their shapes and types."""
        return {}

    @abstractmethod
    def start(self, episodes: Sequence[Episode]) -> None:
        """Draw what lasts for a whole episode, from `Streams.of(episodes, purpose)`.

        Args:
            episodes: One name for each row.
        """

    @abstractmethod
    def advance(self) -> None:
        """Move on to the channel of the coming step."""

    @abstractmethod
    def observe(self) -> Arrays:
        """This system's own observation keys, as fresh float32 arrays."""

    @abstractmethod
    def serve(self, action: Array) -> Service:
        """Carry out what `admit` let through: by default, a (rows, users) mask.

        Args:
            action: The granted requests, of shape `(rows, *action_choices.shape)`.
        """

    def pool_info(self) -> Arrays:
        """With `num_cells` above 1: the (networks,) scalars of `info` that are no mean of cells."""
        return {}

    def trace_state(self) -> Arrays:
        """The (rows, users) `System.trace_columns` that describe the state before `serve`."""
        return {}

    def trace_service(self, service: Service) -> Arrays:
        """The (rows, users) `System.trace_columns` of what `serve` just did, before `advance`.

        Args:
            service: What `serve` returned.
        """
        return {}

    def read_histograms(self) -> dict[str, Histogram]:
        """The `System.histograms` of the episodes so far, with (rows, bins) counts."""
        return {}

    def draw(self, row: int) -> Array:
        """Draw one row. Import the plotting code here, so that it costs nothing until then.

        Args:
            row: The index of an episode in the batch.
        """
        from mumimo_envs.core.drawing import draw_rates

        return draw_rates(self.steps, self.last_rates[row], self.total_rates[row])


# These kernels fill arrays that they are given: returning one costs more than their arithmetic.
@kernel
def _is_finite(values: Array) -> bool:
    return bool(abs(values.sum()) < np.inf)  # Reordering sums can fold `isfinite` to True.


@kernel
def _record_step(
    scheduled: Array,
    before_overhead: Array,
    rates: Array,
    steps: int,
    horizon: int,
    last_scheduled: Array,
    rate_totals: Array,
    sum_rate: Array,
    fairness: Array,
    last_rate: Array,
    average_rate: Array,
    progress: Array,
) -> None:
    """Enter a step in the ledger, and fill in the common `info` and observation keys."""
    for row in range(len(rates)):
        total = 0.0
        for k in range(rates.shape[1]):
            total += rates[row, k]
            last_scheduled[row, k], rate_totals[_LAST, row, k] = scheduled[row, k], rates[row, k]
            rate_totals[_TOTAL, row, k] += rates[row, k]
        for k in range(rates.shape[1]):
            rate_totals[_TOTAL_BEFORE_OVERHEAD, row, k] += before_overhead[row, k]
            last_rate[row, k] = before_overhead[row, k]
            average_rate[row, k] = rate_totals[_TOTAL_BEFORE_OVERHEAD, row, k] / steps
        sum_rate[row], progress[row, 0] = total, steps / horizon
    for row, index in enumerate(compute_jain_index(rate_totals[_TOTAL])):
        fairness[row] = index
