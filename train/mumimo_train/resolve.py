"""From what a user asks for to a `Run`. Later layers win: defaults, the preset, then the flags."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from mumimo_agents.neural.inputs import Inputs
from mumimo_agents.neural.policies import get_network_class, split_options
from mumimo_agents.neural.task import Task
from mumimo_agents.systems import get_profile
from mumimo_envs.core.components import find_import_paths, format_component, is_import_path
from mumimo_envs.core.json_data import serialize_fields
from mumimo_envs.core.make import Environment, reset_unused_options
from mumimo_envs.core.options import build
from mumimo_envs.core.streams import Episode
from mumimo_envs.errors import MumimoError, make_unknown_name_error
from mumimo_eval.runtime.overrides import TRAINING_OWNERS, group_settings
from mumimo_train.algorithms import LEARNERS, get_learner_class
from mumimo_train.environments import get_fairness_credit, make_trainable_batch
from mumimo_train.presets.files import TABLES, Layer, read_defaults, read_preset
from mumimo_train.settings import Run, Training, transform_mix


def split_tables(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Settings as `--set` names them, such as `snr_db` and `train.steps`, as `resolve`'s flags."""
    tables = group_settings(settings)
    for owner in tables.keys() - {"", *TRAINING_OWNERS}:
        raise make_unknown_name_error("prefix", owner, TRAINING_OWNERS)
    return {owner or "env": table for owner, table in tables.items()}


def resolve(
    env: Environment,
    algo: Any,
    policy: Any,
    seed: int | None,
    preset: str | Path | None,
    flags: Layer,
    stored: Mapping[str, Any] | None = None,
) -> Run:
    """The run, with None standing for whatever the user did not name.

    To resume, pass the run's `stored` description: it then replaces all defaults.
    """
    named = read_preset(preset)
    if clash := named.varied & set(flags.get("env", {})):
        raise MumimoError(f"The preset's [[mix]] varies {clash.pop()}, so it cannot also be set.")
    previous, mix = [], named.mix
    if stored:
        previous, mix = [_get_stored_layer(stored)], mix or [*map(_remove_code, stored["mix"])]
        algo, policy = get_stored("algo", algo, stored), get_stored("policy", policy, stored)
        seed = stored["seed"] if seed is None else seed
    requested = _merge([*previous, *named.blocks[:1], flags])
    options, members = _share_options(env, requested["env"], mix)
    batch = make_trainable_batch(env, options | (members[0] if members else {}))
    profile = get_profile(batch.config)
    algo, policy = algo or named.get_default("algo"), policy or named.get_default("policy")
    algo, policy = _complete_pair(profile.recipe, algo, policy, requested["train"])
    facts = {
        "algo": format_component(algo),
        "network": format_component(policy),
        "system": profile.name,
        "credited": get_fairness_credit(batch) is not None,
        "multi_cell": batch.config.num_cells > 1,
    }
    # Defaults depend on the head, which only the user's own layers may choose.
    policy_options = _merge([*previous, *named.layers(facts), flags])["policy"]
    facts["head"] = split_options(policy, Task(batch.config), policy_options)[0].head
    _validate_pair(algo, policy, facts["head"])
    defaults = [layer for file in read_defaults(profile) for layer in file.layers(facts)]
    tables = _merge([*(previous or defaults), *named.layers(facts), flags])
    training = _build_training(algo, tables["train"], flags.get("train", {}))
    seed = int(Episode(0 if seed is None else seed).seed)
    options, mix = _share_options(env, tables["env"], mix)
    run = Run(env, algo, policy, seed, training, options, tables["policy"], mix)
    return replace(run, inputs=Inputs.from_saved(stored) if stored else _find_inputs(run))


def _share_options(
    env: Environment, options: dict[str, Any], mix: list[dict[str, Any]]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Give an option that only some members of the mix read to those members alone."""
    if not mix:
        return options, mix
    variants = [options | overrides for overrides in mix]
    return transform_mix(options, mix, partial(reset_unused_options, env, variants=variants))


def _find_inputs(run: Run) -> Inputs:
    """The keys that every variant shows. This also refuses a mix that leaves no test episodes."""
    batches = [make_trainable_batch(run.env, options) for options in run.variants()]
    trained_on = [serialize_fields(batch.config) for batch in batches]
    for batch, options in zip(batches, run.variants(), strict=True):
        if run.mix:
            batch.config.held_out_options(trained_on, options)
    first, *others = (Inputs.of(batch.config, batch.single_observation_space) for batch in batches)
    shared = [key for key in first.extras.keys if all(key in other.extras.keys for other in others)]
    return replace(first, extras=replace(first.extras, keys=tuple(shared)))


def _merge(layers: list[Layer]) -> dict[str, dict[str, Any]]:
    return {
        name: {key: value for layer in layers for key, value in layer.get(name, {}).items()}
        for name in TABLES
    }


def _get_stored_layer(stored: Mapping[str, Any]) -> Layer:
    return {
        "env": _remove_code(stored.get("env_kwargs", stored["options"])),
        "policy": _remove_code(stored["policy_options"]),
        "train": _remove_code(stored["training"]),
    }


def _remove_code(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A file never causes an import. Restoring the checkpoint asks for whatever is left out."""
    return {key: value for key, value in settings.items() if not find_import_paths({key: value})}


def get_stored(key: str, named: Any, stored: Mapping[str, Any]) -> Any:
    """Return what the user `named`, or else the stored value, unless that would import code."""
    if named is None and is_import_path(stored[key]):
        raise MumimoError(f"A file never causes an import. Add --{key} {stored[key]}.")
    return stored[key] if named is None else named


def _complete_pair(
    recipe: tuple[str, str], algo: Any, policy: Any, settings: Iterable[str]
) -> tuple[Any, Any]:
    """Fill in the algorithm and the policy from the system's recipe, or else from each other."""
    if algo is None:
        is_recipe = policy in (None, recipe[1])
        algo = recipe[0] if is_recipe else get_network_class(policy).default_algorithm
        for key in sorted(set(settings) - _list_settings(algo)):
            if owners := [name for name in LEARNERS if key in _list_settings(name)]:
                raise MumimoError(
                    f"The default algorithm, {algo}, has no train.{key}. Name one that has, as in "
                    f"--algo {' or '.join(owners)}."
                )
    if policy is None:
        learner = get_learner_class(algo)
        policy = recipe[1] if algo == recipe[0] else learner.default_policy
        policy = learner.networks[0] if learner.networks else policy
    return algo, policy


def _validate_pair(algo: Any, policy: Any, head: Any) -> None:
    network_class = get_network_class(policy)
    if obstacle := get_learner_class(algo).find_obstacle(network_class, head):
        able = [k for k in LEARNERS if not get_learner_class(k).find_obstacle(network_class, head)]
        raise MumimoError(
            f"{format_component(algo)} cannot train {format_component(policy)}: {obstacle}. "
            f"Change that, or use --algo {' or '.join(able)}."
        )


def _list_settings(algo: Any) -> set[str]:
    return {field.name for field in fields(get_learner_class(algo).settings_type)}


def _build_training(algo: Any, settings: Mapping[str, Any], typed: Iterable[str]) -> Training:
    """Other learners' settings are left out, so that one preset or grid can serve several."""
    foreign = {key for name in LEARNERS for key in _list_settings(name)} - _list_settings(algo)
    for key in sorted(foreign.intersection(typed)):
        _warn_once(f"{format_component(algo)} has no train.{key}, so that setting is left out.")
    applicable = {key: value for key, value in settings.items() if key not in foreign}
    return build(get_learner_class(algo).settings_type, applicable, "train setting")


@cache
def _warn_once(note: str) -> None:
    logging.getLogger("mumimo_train").warning("%s", note)
