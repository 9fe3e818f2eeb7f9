"""A run's directory. `last.safetensors` alone decides where a resumed run stands."""

import inspect
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from mumimo_agents.runs.directory import CHECKPOINTS, get_checkpoint_path
from mumimo_agents.runs.migrations import FORMAT_VERSION
from mumimo_agents.runs.weights_file import encode_weights, read_weights, select_tensors
from mumimo_agents.systems import PROFILES, get_profile
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.json_data import as_json, matches_stored, serialize_fields
from mumimo_envs.core.make import system_and_config
from mumimo_envs.core.options import get_field_defaults
from mumimo_envs.core.registration import list_env_ids
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.files import (
    CURVE_FILE,
    RUN_FILE,
    get_versions,
    write_bytes,
    write_csv,
    write_json,
)
from mumimo_train.algorithms.learner import Learner
from mumimo_train.progress import Progress, get_objective
from mumimo_train.settings import Run, transform_mix
from mumimo_train.validation import Validator

#: These may change when a run is resumed. So may `train.steps`, upwards.
_FREE = {"train.device", "train.threads", "train.baselines"}
_PREFIXES = {"env_kwargs": "", "options": "", "policy_options": "policy.", "training": "train."}


def describe(run: Run) -> dict[str, Any]:
    """The run as plain data, with every environment option spelled out."""
    config, *trained_on = (system_and_config(run.env, o)[1] for o in [run.options, *run.variants()])
    # A user's function or entry point may take keywords that are not the system's options.
    is_foreign = run.env_id.rpartition(":")[2] not in list_env_ids()
    return {
        "env_id": run.env_id,
        "system": get_profile(config).name,
        "algo": as_json(run.algo),
        "policy": as_json(run.policy),
        "seed": run.seed,
        "options": serialize_fields(config),
        **({"env_kwargs": as_json(run.options)} if is_foreign else {}),
        "mix": as_json(run.mix),
        **({"trained_on": [serialize_fields(item) for item in trained_on]} if run.mix else {}),
        "policy_options": as_json(run.policy_options),
        "inputs": run.inputs.as_json(),
        "training": serialize_fields(run.training),
    }


def holds_run(directory: Path) -> bool:
    """Whether training has started in this directory."""
    paths = [directory / RUN_FILE, *(get_checkpoint_path(directory, name) for name in CHECKPOINTS)]
    return any(path.is_file() for path in paths)


def read_description(directory: Path) -> dict[str, Any] | None:
    """What `describe` gave when the run in this directory was last saved, if there is one."""
    last = get_checkpoint_path(directory, "last")
    if not last.is_file() and get_checkpoint_path(directory, "best").exists():
        raise MumimoError(  # Starting anew would replace good weights.
            f"{last} is missing, so this run cannot be resumed. Restore it, or train into a new "
            "directory."
        )
    return recover_keywords(read_weights(last)[1]) if last.is_file() else None


def recover_keywords(description: dict[str, Any]) -> dict[str, Any]:
    """The description, with its spelled-out options as keywords that the config accepts."""
    config_types = {profile.name: config_type for config_type, profile in PROFILES.items()}
    recover = config_types.get(description["system"], SystemConfig).recover_keywords
    stored = description["options"]
    independent = {key: stored[key] for key in recover(stored)}  # Each member derives the rest.
    options, mix = transform_mix(independent, description["mix"], recover)
    return description | {"options": options, "mix": mix}


class Checkpoints:
    """Writes and restores one run's files."""

    def __init__(self, directory: Path, learner: Learner) -> None:
        self._directory, self._learner, self.description = directory, learner, describe(learner.run)
        self._last, self._best = (get_checkpoint_path(directory, name) for name in ("last", "best"))
        # The last checkpoint holds a copy of these, to mend a damaged best one.
        self._best_weights: dict[str, Tensor] = {}

    def open(self, validator: Validator) -> Progress:
        """Restore the learner if there is a checkpoint, and write what the directory lacks."""
        progress = self._restore(validator) if read_description(self._directory) else Progress()
        settings = {
            "format_version": FORMAT_VERSION,
            **self.description,
            "versions": get_versions(),
        }
        write_json(self._directory / RUN_FILE, settings)
        self.save_last(progress)
        return progress

    def save_best(self, progress: Progress) -> None:
        """The network alone."""
        self._best_weights = {k: v.clone() for k, v in self._learner.network.state_dict().items()}
        self._write(self._best, _add_prefix("network.", self._best_weights), progress)

    def save_last(self, progress: Progress) -> None:
        """All that is needed to go on. A kill before this is written only repeats the round."""
        if progress.curve:
            write_csv(self._directory / CURVE_FILE, progress.curve)
        tensors = self._learner.state() | _add_prefix("best.", self._best_weights)
        self._write(self._last, tensors, progress)

    def _write(self, path: Path, tensors: dict[str, Tensor], progress: Progress) -> None:
        description = self.description | {"progress": asdict(progress)}
        write_bytes(path, encode_weights(tensors, description))

    def _restore(self, validator: Validator) -> Progress:
        tensors, saved = read_weights(self._last)
        self._require_same_settings(recover_keywords(saved))
        try:
            self._learner.restore(tensors)
        except RuntimeError:
            raise MumimoError(
                f"{self._last} does not fit this network. Has its class changed?"
            ) from None
        progress = Progress(**saved["progress"])
        if progress.curve:
            self._restore_best(tensors, progress)
            self._validate_replay(validator, progress)
            self._learner.restore(tensors)
        return progress

    def _validate_replay(self, validator: Validator, progress: Progress) -> None:
        """Refuse to resume if the best weights no longer repeat their validation.

        Settings cannot show an edit to a wrapper, a reward or a network, but the scores do.
        """
        self._learner.network.load_state_dict(self._best_weights)
        replayed = validator.score().episodes
        # Rounding on another platform, or an unseeded wrapper, moves scores with no edit.
        is_exact = progress.platform == validator.platform
        if not progress.matches(replayed, is_exact=True) and not progress.matches(
            replayed, is_exact and bool((validator.score().episodes == replayed).all())
        ):
            metric = get_objective(progress.best)
            raise MumimoError(
                f"{self._best} had a validation {metric} of {progress.best[metric]:.6g}, and now "
                f"has {replayed.mean():.6g}. The code or the data of the environment or the "
                "network has changed. Undo that change, or train into a new directory."
            )

    def _restore_best(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        step = int(progress.best["step"])
        with suppress(MumimoError):
            weights, saved = read_weights(self._best)
            self._best_weights = select_tensors(weights, "network.")
            if saved["progress"]["steps"] == step:
                return
        if copy := select_tensors(tensors, "network." if step == progress.steps else "best."):
            self._best_weights = copy
            curve = [row for row in progress.curve if row["step"] <= step]
            then = replace(progress, steps=step, curve=curve)
            self._write(self._best, _add_prefix("network.", copy), then)
        elif not self._best_weights:
            raise MumimoError(
                f"{self._best} is damaged or missing. Restore it, or use the last weights: score "
                "them with checkpoint=last, or copy last.safetensors over it and resume."
            )

    def _require_same_settings(self, saved: dict[str, Any]) -> None:
        """A setting that the stored run's release lacked stood at its default."""
        run, now = self._learner.run, _flatten_settings(self.description)
        # An option that nobody named may have been filled in from a file.
        options = as_json(get_field_defaults(self._learner.network.task.config))
        options = {key: value for key, value in options.items() if key in run.options}
        training = self.description["training"] | as_json(get_field_defaults(run.training))
        parameters = inspect.signature(type(self._learner.network).__init__).parameters
        policy = {key: parameters[key].default for key in parameters.keys() & run.policy_options}
        then = (
            self.description["options"]
            | options
            | _add_prefix("train.", training)
            | _add_prefix("policy.", policy)
            | _flatten_settings(saved)
        )
        free = _FREE | ({"train.steps"} if now["train.steps"] >= then["train.steps"] else set())
        free |= {f"train.{key}" for key in saved["training"]} - set(now)  # Other learners'.
        for key in then | now:
            if key not in free and not matches_stored(then.get(key), now.get(key)):
                raise MumimoError(
                    f"{self._last} was trained with {key}={then.get(key)!r}, not "
                    f"{now.get(key)!r}. To resume, leave out whatever differs, and name any class, "
                    "function or array of your own again."
                )


def _flatten_settings(description: dict[str, Any]) -> dict[str, Any]:
    """A description's settings under the names that the command line gives them."""
    flat = {key: description.get(key) for key in ("env_id", "algo", "policy", "seed", "mix")}
    for table, prefix in _PREFIXES.items():
        flat |= _add_prefix(prefix, description.get(table, {}))
    return flat


def _add_prefix(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {prefix + key: value for key, value in values.items()}
