"""An observation as one flat vector of numbers near unit size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.spaces import complex_matrix
from mumimo_envs.errors import MumimoError, make_unknown_name_error
from mumimo_envs.wrappers.recoding import Recoding

_BOUND = 5.0
_LONGEST_ROW = 16
#: Keeps differences that are mere rounding from being blown up to unit size.
_MIN_SPREAD = 0.02
_LOG_SCALE = 4.0


class Features(Recoding):
    """What `ScaledFeatures` describes. Powers span 50 dB, so they become logarithms."""

    def __init__(self, *spaces: Any, keys: Sequence[str] | None = None) -> None:
        super().__init__(*spaces)
        space = self.observation_space
        if not isinstance(space, Dict):
            raise MumimoError("ScaledFeatures needs an observation that is still a dictionary.")
        self._boxes: dict[str, Box] = {}
        for key in [keys] if isinstance(keys, str) else sorted(space) if keys is None else keys:
            if key not in space.spaces:
                raise make_unknown_name_error("observation key", key, space)
            if not isinstance(box := space[key], Box):
                raise MumimoError(f"The observation {key!r} is no Box. Leave it out of keys=.")
            self._boxes[key] = box
        if not self._boxes:
            raise MumimoError("keys must name at least one observation.")
        users, signed = self.inner.config.num_users, complex_matrix(1, 1).low.min()
        boxes = self._boxes.items()
        self._per_user = {key for key, box in boxes if box.shape[:1] == (users,)}
        self._complex = {k for k, box in boxes if len(box.shape) > 1 and (box.low == signed).all()}
        self._wide = {key for key, box in boxes if box.low.min() < -1 or box.high.max() > 1}
        choices = self.inner.config.action_choices.shape
        rows = [key for key, box in boxes if len(box.shape) > 1 and box.shape != choices]
        self._long = {key for key in rows if self._boxes[key].shape[-1] > _LONGEST_ROW}
        blank = {key: np.zeros((1, *box.shape), np.float32) for key, box in boxes}
        self.observation_space = Box(-_BOUND, _BOUND, self.observation(blank).shape[1:], np.float32)

    def observation(self, observation: Arrays) -> Array:
        """(rows, features) float32."""
        columns = [
            column for key in self._boxes for column in self._scale_key(key, observation[key])
        ]
        flat = np.concatenate(
            [column.reshape(len(column), -1) for column in columns], 1, dtype=np.float32
        )
        return flat.clip(-_BOUND, _BOUND, out=flat)

    def _scale_key(self, key: str, values: Array) -> list[Array]:
        values, per_user = np.asarray(values, np.float32), key in self._per_user
        if key in self._complex:
            values = np.vecdot(values, values)
        elif key in self._long:
            values = values.max(axis=-1)
        scale = _LOG_SCALE if key in self._wide else 1.0
        if key in self._wide:
            values = np.copysign(np.log1p(np.abs(values)), values)
        if not per_user or values.shape[1] == 1:
            return [values / scale]
        mean = values.mean(axis=1, keepdims=True)
        centred = values - mean
        spread = np.sqrt((centred * centred).mean(axis=1, keepdims=True))
        return [centred / (spread + _MIN_SPREAD), mean / scale, spread / scale]
