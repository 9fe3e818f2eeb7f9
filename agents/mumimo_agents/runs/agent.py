"""A run directory as an agent."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mumimo_agents.neural.network import Network
from mumimo_agents.neural.stored import StoredNetwork, load_network, make_import_error
from mumimo_agents.runs import get_checkpoint_path, read_description
from mumimo_agents.runs.weights_file import read_weights
from mumimo_agents.scheme import Scheme
from mumimo_envs.core.components import find_import_paths, is_import_path
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.json_data import as_json, matches_stored, serialize_fields
from mumimo_envs.core.streams import Streams
from mumimo_envs.core.system import System


class TrainedRun(StoredNetwork):
    """The network of a run directory."""

    def __init__(
        self,
        folder: str,
        checkpoint: str = "best",
        policy: Any = None,
        own_parts: Sequence[str] = (),
    ) -> None:
        """`policy` names the class again if the run used the user's own.

        `own_parts` are the scheme options that the user must likewise give again.
        """
        self._path, self._policy = get_checkpoint_path(Path(folder), checkpoint), policy
        # Read once: a run that is still training must not change between batches of episodes.
        self._contents = read_weights(self._path)
        self._saved, self._user_components = self._contents[1], own_parts
        #: The options of every environment that the run trained on.
        self.trained_on = self._saved["trained_on"]
        if policy is None and is_import_path(self._saved["policy"]):
            raise make_import_error("policy", self._saved["policy"])

    def load(self, config: SystemConfig) -> Network:
        """Build the network for this configuration."""
        network = load_network(self._path, config, self._policy, self._contents)
        trained = self._saved["options"]
        for key in self._user_components:
            if not matches_stored(trained[key], as_json(getattr(config, key))):
                raise make_import_error(key, trained[key])
        return network

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Refuse test episodes that hold data which the run has trained on."""
        super().reset(config, streams)
        if streams.split == "test":
            config.held_out_options(self.trained_on, serialize_fields(config))


def make_run_scheme(directory: Path, system: System | None) -> Scheme:
    """Return the run's agent, with the scheme options of its training, such as its precoder."""
    trained = read_description(directory)["options"]
    names = [key for key in (system.scheme_options if system else ()) if key in trained]
    imported = {key for key in names if find_import_paths(trained[key])}
    user_keys = [key for key in names if {key, key.removesuffix("_options")} & imported]
    parameters = {"folder": str(directory)} | ({"own_parts": user_keys} if user_keys else {})
    overrides = {key: trained[key] for key in names if key not in user_keys}
    # A number only tunes a method, and "none" is no method, so the user's settings replace both.
    defaults = {k: [v] for k, v in overrides.items() if isinstance(v, int | float) or v == "none"}
    options = {key: value for key, value in overrides.items() if key not in defaults}
    return Scheme(f"{__name__}:TrainedRun", parameters, options, defaults)
