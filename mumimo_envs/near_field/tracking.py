"""`NearFieldTracking-v0`: the near-field simulator, with an effort in the action."""

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.compiled import kernel
from mumimo_envs.core.simulator import Service
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.near_field.simulator import NearFieldSimulator


class TrackingSimulator(NearFieldSimulator):
    """For each user, the agent says whether to serve it and what effort to spend on finding it.

    The efforts are 0 (no pilots), 1 (a local update) and 2 (a full search). An action that only
    picks users leaves them to the tracker. No true position is observed: `distance` is the
    tracker's estimate, or ½ under any other trainer.
    """

    def __init__(self, config: NearFieldConfig, rows: int) -> None:
        super().__init__(config, rows)
        self._request_choices = np.full(config.num_users, 2)

    def admit(self, action: Array) -> tuple[Array, Array]:
        """(rows, users, 2), or a (rows, users) mask if the action only picks users."""
        users = self.config.num_users
        if action.shape[1] == users:
            return self.grant(action, self._request_choices)
        admitted = np.empty((self.rows, users, 2), np.int64)
        if (invalid := _copy_efforts(np.ascontiguousarray(action, np.float64), admitted)) >= 0:
            row, user = divmod(invalid, users)
            raise MumimoError(
                f"Each effort in an action must be from 0 to 2, but user {user} has "
                f"{action[row, 2 * user + 1]}."
            )
        admitted[:, :, 0], violation = self.grant(action[:, ::2], self._request_choices)
        return admitted, violation

    def serve(self, action: Array) -> Service:
        if action.ndim == 2:
            service = self._serve(action, None)
        else:
            service = self._serve(action[:, :, 0].astype(np.bool_), action[:, :, 1])
        links, beam_gain = self._links, np.zeros(self.rows)
        _fill_beam_gains(self._effective, links.channel(), service.scheduled, beam_gain)
        service.info.update(
            beam_gain=beam_gain,
            blocked=links.blocked.copy(),
            positions_m=links.positions[:, :, None].view(np.float64).copy(),
        )
        return service

    def trace_service(self, service: Service) -> Arrays:
        """Also each user's true position and blockage, and the effort that a tracker spent."""
        links = self._links
        return super().trace_service(service) | {
            "angle_deg": np.angle(links.positions, deg=True),
            "distance_m": np.abs(links.positions),
            "blocked": links.blocked,
            "effort": self._effort if self._tracker else np.full(links.blocked.shape, np.nan),
        }

    def _observe_distances(self) -> Array:
        if self._tracker:
            return self._scale_distances(self._tracker.distance_m)
        return np.full(self.eligible.shape, 0.5, np.float32)

    def blank_info(self) -> Arrays:
        return super().blank_info() | {
            "beam_gain": np.zeros(self.rows),
            "blocked": np.zeros(self.eligible.shape, dtype=np.bool_),
            "positions_m": np.zeros((*self.eligible.shape, 2)),
        }


@kernel
def _copy_efforts(action: Array, admitted: Array) -> int:
    """Fill `admitted[:, :, 1]`. Returns the first invalid effort's row · users + user, or −1."""
    row_count, users, _ = admitted.shape
    for row in range(row_count):
        for k in range(users):
            effort = action[row, 2 * k + 1]
            if effort != 0 and effort != 1 and effort != 2:
                return row * users + k
            admitted[row, k, 1] = effort
    return -1


@kernel
def _fill_beam_gains(effective: Array, channel: Array, served: Array, gains: Array) -> None:
    """Each row's mean of |hᴴd|²/‖h‖² over its served users, before precoding."""
    floats = channel.view(np.float32)
    for row in range(len(served)):
        count = 0
        for k in range(served.shape[1]):
            if served[row, k]:
                best = np.float32(1e-30)
                for n in range(floats.shape[2]):
                    best += floats[row, k, n] ** 2
                received = effective[row, k, k]
                gains[row] += min((received.real**2 + received.imag**2) / best, 1.0)
                count += 1
        gains[row] /= max(count, 1)
