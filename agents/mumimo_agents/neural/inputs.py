"""The inputs that a network was built for, which are stored with its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import torch
from gymnasium import spaces
from torch import Tensor

from mumimo_agents.extra_keys import COMMON_KEYS, ExtraKey, ExtraKeys
from mumimo_agents.neural.tokens import RATE_SCALE, Tokenizer, Tokens
from mumimo_agents.systems import get_profile
from mumimo_envs.core.components import import_object
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.errors import MumimoError

#: Every token starts with this many features of `COMMON_KEYS`.
_COMMON_FEATURES = 3


@dataclass(frozen=True)
class Inputs:
    """A version of the system's tokens, and the observation's other keys."""

    #: Of the system's tokens. None: the newest.
    version: int | None = None
    #: The observation keys that become generic features.
    extras: ExtraKeys = field(default_factory=ExtraKeys)

    @classmethod
    def of(cls, config: SystemConfig | None, space: spaces.Space[Any]) -> Self:
        """For a new network. `space` is one episode's observation space, after any wrappers.

        Args:
            config: The environment's options.
            space: One episode's observation space, after any wrappers.
        """
        if config is None or not isinstance(space, spaces.Dict):
            raise MumimoError(
                "The networks read a dictionary of observations from a mumimo system. Remove any "
                "wrapper that flattens it, or train with Stable-Baselines3 itself."
            )
        tokenizer = cls().tokenizer(config)
        extras = ExtraKeys.of(config, space).without((*COMMON_KEYS, *tokenizer.keys))
        return cls(tokenizer.version, extras)

    @classmethod
    def from_saved(cls, description: Mapping[str, Any]) -> Self:
        """From a weights file's description.

        Args:
            description: The JSON description in a weights file.
        """
        inputs = description["inputs"]
        return cls(inputs["version"], ExtraKeys(tuple(ExtraKey(**key) for key in inputs["extras"])))

    def as_json(self) -> dict[str, Any]:
        """The description's `inputs` entry."""
        return {"version": self.version, "extras": [key._asdict() for key in self.extras.keys]}

    def tokenizer(self, config: SystemConfig) -> Tokenizer:
        """The system's tokens in this version.

        Args:
            config: The environment's options.
        """
        return _load_tokenizer(get_profile(config).tokens, self.version)

    def count(self, config: SystemConfig, resources: int) -> int:
        """The length of `Tokens.features`.

        Args:
            config: The environment's options.
            resources: The resources, such as subbands, of each episode.
        """
        system_count = self.tokenizer(config).count + self.extras.count
        return _COMMON_FEATURES + system_count + (resources > 1)

    def tokenize(
        self, observation: Mapping[str, Tensor], config: SystemConfig, resources: int = 1
    ) -> Tokens:
        """A batch of observations as tokens, with each episode's resources in successive rows.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
            config: The environment's options.
            resources: The resources, such as subbands, of each episode.
        """
        try:
            progress, last_rate = (observation[key] for key in COMMON_KEYS)
            system_features, direction, channel = self.tokenizer(config).read(observation, config)
        except KeyError as error:
            raise MumimoError(
                f"The networks read the observation key {error}, which this environment lacks."
            ) from None
        shape, device = (len(progress), resources, config.num_users), progress.device
        steps = progress * config.horizon
        value = [progress, torch.log1p(steps) / 3 - 1, last_rate * RATE_SCALE, *system_features]
        if resources > 1:  # Or resources that look alike would all go to the same users.
            value.append(torch.linspace(-1, 1, resources, device=device)[None, :, None])
        features = torch.stack([_expand_to_rows(feature, shape, 3) for feature in value], dim=2)
        if self.extras.keys:
            names = {"progress", *(key.name for key in self.extras.keys)} & set(observation)
            arrays = {name: observation[name].numpy(force=True) for name in names}
            extras = torch.as_tensor(self.extras.features(arrays, config), device=device)
            features = torch.cat([features, extras.flatten(0, 1)], dim=2)
        if direction is None:
            direction = progress.new_zeros(len(progress), 1, 0, dtype=torch.complex64)
        eligible = observation.get("eligible", torch.ones_like(progress)) > 0
        return Tokens(
            features.float(),
            _expand_to_rows(direction, shape, 4),
            _expand_to_rows(eligible, shape, 3),
            None if channel is None else _expand_to_rows(channel, shape, 4),
            count_steps_left(progress, config),
        )


def count_steps_left(progress: Tensor, config: SystemConfig) -> Tensor:
    """Convert the (episodes, 1) observation `progress` to the steps until the horizon."""
    return ((1 - progress) * config.horizon).round()


def _expand_to_rows(values: Tensor, shape: tuple[int, int, int], axes: int) -> Tensor:
    """(rows · resources, users, ...). `axes` is how many `values` has if it differs by resource."""
    if values.ndim < axes:
        if shape[1] == 1:
            return values.expand(shape[0], shape[2], *values.shape[2:])
        values = values[:, None]
    return values.expand(*shape, *values.shape[3:]).flatten(0, 1)


@lru_cache
def _load_tokenizer(path: str | None, version: int | None) -> Tokenizer:
    tokenizer: Tokenizer | None = import_object(path) if path else Tokenizer()
    while tokenizer and version not in (None, tokenizer.version):
        tokenizer = tokenizer.former
    if tokenizer is None:
        raise MumimoError(
            f"These weights read version {version} of the system's tokens, which this release "
            "lacks. They may need a newer mumimo."
        )
    return tokenizer
