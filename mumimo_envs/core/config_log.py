"""The options that episodes really had, where a wrapper may call `reconfigure`."""

from typing import Any

from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.json_data import serialize_fields


class ConfigLog:
    """The config of each episode, in order."""

    def __init__(self) -> None:
        self._last_config: SystemConfig | None = None
        self._last_fields: dict[str, Any] = {}
        self._episodes: list[dict[str, Any]] = []

    def add(self, config: SystemConfig | None, episode_count: int) -> None:
        """Record the next `episode_count` episodes. A foreign environment's `config` is None."""
        if config is not self._last_config:  # Describing a config hashes its arrays.
            self._last_config, self._last_fields = config, serialize_fields(config)
        self._episodes += [self._last_fields] * episode_count

    def as_json(self) -> dict[str, Any]:
        """Each option's value, or `{"by_episode": [...]}` if it changed between episodes."""
        options = {}
        for name, last in self._last_fields.items():
            values = [fields[name] for fields in self._episodes]
            options[name] = last if values.count(last) == len(values) else {"by_episode": values}
        return options
