"""The training behind a sweep's `[[train]]` blocks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mumimo_agents.runs import get_checkpoint_path
from mumimo_agents.runs.weights_file import read_weights
from mumimo_agents.scheme import Scheme
from mumimo_envs.core.make import Environment, make_batch, system_and_config
from mumimo_envs.errors import MumimoError, make_unknown_name_error
from mumimo_train.checkpoints import describe
from mumimo_train.presets.files import read_preset
from mumimo_train.resolve import resolve, split_tables
from mumimo_train.training import train_run


class SweepRun:
    """Implements `mumimo_eval.sweeps.networks.TrainingRun`."""

    def __init__(
        self,
        env_id: Environment,
        algo: str | None,
        policy: str,
        seed: int,
        preset: str | None,
        options: Mapping[str, Any],
        agent_settings: Mapping[str, Any],
        changes: Mapping[str, Any],
    ) -> None:
        """Trains on a cell's `options` and scheme, unless the preset's mix or `changes` differ.

        Whatever would fail that cell after training is refused now.
        """
        system, _ = system_and_config(env_id, options)
        names = system.scheme_options if system else ()
        scheme = Scheme(policy).with_settings(agent_settings, names)
        for key, value in scheme.parameters.items():
            if key != "checkpoint":
                raise make_unknown_name_error(
                    "parameter of a trained run", key, ("checkpoint", *names)
                )
            get_checkpoint_path(Path(), value)
        options, mixed = scheme.env_options(options), read_preset(preset).varied
        inherited = {key: value for key, value in options.items() if key not in mixed}
        self._run = resolve(
            env_id, algo, policy, seed, preset, split_tables({**inherited, **changes})
        )
        self.description = describe(self._run)
        overrides = {key: v for key, v in self._run.options.items() if key in names}
        scored_on = Scheme(policy, options=overrides).env_options(options)
        batches = (
            make_batch(env_id, 1, options) for options in (self._run.variants()[0], scored_on)
        )
        if not self._run.can_share_weights(batch.config for batch in batches):
            raise MumimoError(
                "This network's weights would not fit the sizes that it is scored at. Train it at "
                "the same num_users and num_antennas."
            )

    def is_finished(self, directory: Path) -> bool:
        """Whether the last checkpoint has all the steps, and both checkpoints are intact."""
        try:
            read_weights(
                get_checkpoint_path(directory, "best")
            )  # If it is damaged, resuming mends it.
            steps = read_weights(get_checkpoint_path(directory, "last"))[1]["progress"]["steps"]
        except MumimoError:
            return False
        return bool(steps >= self._run.training.steps)

    def train(self, directory: Path) -> None:
        """Start, or go on from the last checkpoint."""
        train_run(self._run, directory, resume=True, show=False)
