"""Running the traffic generators, and sorting their packets into slots."""

import copy
import math
from numbers import Real
from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.components import format_component, make_component
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.traffic.config import WINDOW_SLOTS, TrafficConfig
from mumimo_envs.traffic.generators import TRAFFIC_GENERATORS, FullBuffer, TrafficGenerator

#: The budget, in slots, of a user with a full buffer.
ENDLESS = 0
_NEVER = 2**62


class Arrivals:
    """Each row has its own copy of each generator. User k has kind k mod the number of kinds."""

    def __init__(self, config: TrafficConfig) -> None:
        self._config = config
        self._kinds: list[tuple[TrafficGenerator, Array, float]] = []
        #: (users,): the most slots that a packet may take.
        self.budgets = np.empty(config.num_users, dtype=np.int64)
        kinds = config.list_traffic_kinds()
        for index, (spec, offered_mbps, budget_ms) in enumerate(kinds):
            kind = make_component(
                spec, TRAFFIC_GENERATORS, "traffic generator", ["reset", "packets"]
            )
            users = np.arange(index, config.num_users, len(kinds))
            self.budgets[users] = self._get_budget_slots(kind, budget_ms)
            if len(users):
                self._kinds.append((kind, users, offered_mbps))

    def _get_budget_slots(self, kind: Any, budget_ms: float | None) -> int:
        if isinstance(kind, FullBuffer):
            return ENDLESS
        budget: Any = budget_ms or getattr(kind, "delay_budget_ms", None)
        if not isinstance(budget, Real) or not self._config.slot_ms <= float(budget) <= 60_000:
            raise MumimoError(
                f"delay_budget_ms must be from one slot ({self._config.slot_ms} ms) to 60,000 ms, "
                f"but the traffic generator {format_component(kind)} has {budget!r}."
            )
        return math.floor(float(budget) / self._config.slot_ms + 1e-9)

    def reset(self, streams: Streams) -> None:
        """Start an episode in each row."""
        self._generators = [
            [copy.deepcopy(kind) for kind, *_ in self._kinds] for _ in range(streams.rows)
        ]
        for generators, rng in zip(self._generators, streams.generators, strict=True):
            for generator, (_, users, offered_mbps) in zip(generators, self._kinds, strict=True):
                generator.reset(self._config, len(users), offered_mbps, rng.spawn(1)[0])
        self._early = [np.zeros((0, 3), dtype=np.int64)] * streams.rows

    def draw_window(self, first_slot: int) -> Array:
        """The packets of the next WINDOW_SLOTS slots: (rows, n, 3) slot, user and bits, in order.

        Each row ends with at least one entry whose slot never comes.
        """
        end_slot, due = first_slot + WINDOW_SLOTS, []
        for row, generators in enumerate(self._generators):
            new = [
                self._request_packets(generator, users, first_slot)
                for generator, (_, users, _) in zip(generators, self._kinds, strict=True)
            ]
            packets = np.concatenate([self._early[row], *new])
            packets = packets[np.argsort(packets[:, 0], kind="stable")]
            count = np.searchsorted(packets[:, 0], end_slot)
            due.append(packets[:count])
            self._early[row] = packets[count:]
        table = np.full((len(due), max(map(len, due)) + 1, 3), _NEVER)
        for row, packets in enumerate(due):
            table[row, : len(packets)] = packets
        return table

    def _request_packets(self, generator: TrafficGenerator, users: Array, first_slot: int) -> Array:
        """One generator's packets, checked, by time, each in the first slot that it can catch."""
        slot_ms = self._config.slot_ms
        answer = generator.packets(first_slot * slot_ms, (first_slot + WINDOW_SLOTS) * slot_ms)
        try:
            user, time_ms, bits = columns = np.array(answer, dtype=np.float64).reshape(3, -1)
            if len(answer) != 3:
                raise ValueError
        except TypeError, ValueError:
            raise _make_generator_error(
                generator, "three arrays of one length: users, times and bits"
            ) from None
        slot = np.maximum(np.ceil(time_ms / slot_ms - 1e-9), 0)
        if not (np.abs(columns) < 1e15).all() or (bits < 0).any():
            raise _make_generator_error(
                generator, "finite numbers below 1e15, and no negative size"
            )
        if not ((user >= 0) & (user < len(users)) & (user == np.floor(user))).all():
            raise _make_generator_error(generator, f"users from 0 to {len(users) - 1}")
        if (slot < first_slot).any():
            raise _make_generator_error(
                generator, "no time before start_ms, as those slots have been played"
            )
        packets = np.stack([slot, users[user.astype(np.int64)], np.rint(bits)], axis=1)
        packets = packets[np.argsort(time_ms, kind="stable")].astype(np.int64)
        return packets[packets[:, 2] > 0]


def _make_generator_error(generator: TrafficGenerator, expected: str) -> MumimoError:
    return MumimoError(
        f"The traffic generator {format_component(generator)} must return {expected}."
    )
