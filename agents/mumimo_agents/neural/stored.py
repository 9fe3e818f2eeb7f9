"""A network in a weights file as an Agent."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import torch

from mumimo_agents.adapters import ObjectAgent
from mumimo_agents.neural.inputs import Inputs
from mumimo_agents.neural.network import Network
from mumimo_agents.neural.policies import make_network
from mumimo_agents.neural.task import Task
from mumimo_agents.runs.weights_file import Weights, read_weights, select_tensors
from mumimo_agents.systems import get_profile
from mumimo_envs.arrays import Arrays
from mumimo_envs.core.components import is_import_path
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError


class StoredNetwork(ObjectAgent[SystemConfig]):
    """Builds its network once it learns the configuration, and delegates to the network's agent."""

    @abstractmethod
    def load(self, config: SystemConfig) -> Network:
        """Return the network for this configuration."""

    def memory_bytes(self, config: SystemConfig, rows: int) -> int:
        """Return what the network's agent declares."""
        return self.load(config).agent().memory_bytes(config, rows)

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Load the network."""
        self.network = self.load(config)
        self._inner = self.network.agent()
        super().reset(config, streams)

    def measure_complexity(self, observation: Arrays) -> dict[str, float]:
        """Delegate."""
        return self._inner.measure_complexity(observation)


def make_import_error(key: str, saved: Any) -> MumimoError:
    """Return the error for a stored `module:object`, which only the user may import."""
    return MumimoError(
        f"This run used a class of your own, and a file never causes an import. Name it again, "
        f"with --set LABEL.{key}={saved} or, in Python, agent_kwargs."
    )


def load_network(
    path: Path,
    config: SystemConfig | None,
    policy: Any = None,
    contents: Weights | None = None,
    **overrides: Any,
) -> Network:
    """Build the network in a weights file for `config`.

    Args:
        policy: The user's class, if the file was trained with one.
        contents: The file, if it has been read already.
        overrides: Policy options that replace the stored ones.
    """
    tensors, saved = contents or read_weights(path)
    if policy is None and is_import_path(policy := saved["policy"]):
        raise make_import_error("policy", policy)
    if config is None or saved["system"] != get_profile(config).name:
        raise MumimoError(
            f"Checkpoint {path} has system={saved['system']!r}, but the environment has "
            f"system={get_profile(config).name!r}."
        )
    task = Task(config, 0.0, saved["training"].get("respect_limit", True), Inputs.from_saved(saved))
    with torch.random.fork_rng(devices=[]):  # Its random initial weights are discarded.
        network = make_network(policy, task, saved["policy_options"] | overrides)
    try:
        network.load_state_dict(select_tensors(tensors, "network."))
    except RuntimeError:
        trained = saved["options"]
        raise MumimoError(
            f"The weights in {path} do not fit this network and these options. They are for "
            f"{saved['policy']} with num_users={trained['num_users']} and "
            f"num_antennas={trained['num_antennas']}."
        ) from None
    return network.eval()
