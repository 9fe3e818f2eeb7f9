"""From an id or a function, and options, to what the harness and the trainers play on."""

import copy
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any, TypeIs

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers import TimeLimit

from mumimo_envs import wrappers
from mumimo_envs.core.cell_batch import CellBatch
from mumimo_envs.core.components import format_component, import_module, resolve_component
from mumimo_envs.core.gym_env import SchedulingEnv
from mumimo_envs.core.json_data import as_json
from mumimo_envs.core.options import build, validate_keywords
from mumimo_envs.core.registration import ENTRY_POINT, VECTOR_ENTRY_POINT, list_env_ids
from mumimo_envs.core.sequential_env import SequentialVectorEnv
from mumimo_envs.core.system import System
from mumimo_envs.core.unwrapping import get_native_env, list_wrapper_types, list_wrappers
from mumimo_envs.core.vector_env import SchedulingVectorEnv
from mumimo_envs.core.wrapped_batch import WrappedBatch, find_mismatch
from mumimo_envs.errors import MumimoError, UnusedOptionError, make_unknown_name_error

#: A registered id, `module:id`, or a function of the options that returns an environment.
Environment = str | Callable[..., gymnasium.Env[Any, Any]]
#: All have `system`, `config`, `picture(row)` and `action_masks()`, and name episodes alike.
Batch = (
    SchedulingVectorEnv | wrappers.vector.Recoded | WrappedBatch | SequentialVectorEnv | CellBatch
)

_NATIVE_ENTRY_POINTS = ((ENTRY_POINT, VECTOR_ENTRY_POINT), (ENTRY_POINT, None))
_ADAPTER_KEYWORDS = {
    "system",
    "num_envs",
    "autoreset_mode",
    "max_episode_steps",
    "render_mode",
    "disable_env_checker",
}


def resolve_env_id(env: Environment) -> str:
    """The name for tables and files. A user's `module:` stays, as another process needs it."""
    if callable(env):
        return as_json(env)
    name = str(env).removeprefix("mumimo_envs:")
    _find_spec(name)
    return name


def make_env(env: Environment, options: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """One environment, with all its wrappers."""
    _validate_option_names(options)
    if callable(env):
        instance = build(env, options, "option")
        if not isinstance(instance, gymnasium.Env):
            raise MumimoError(
                f"{format_component(env)} must return a gymnasium.Env, not {instance!r}."
            )
        return instance
    spec = _find_spec(env)
    validate_keywords(
        resolve_component(spec.entry_point, {}, "entry point"),
        spec.kwargs | dict(options),
        "option",
    )
    return gymnasium.make(spec.id, disable_env_checker=True, **options)


def system_and_config(env: Environment, options: Mapping[str, Any]) -> tuple[System | None, Any]:
    """The system under any wrappers, and its config. Both are None for a foreign environment.

    Args:
        env: A registered id, `module:id`, or a function that makes the environment.
        options: The environment's options.
    """
    if declared := _get_declared_system(env, options):
        return declared[0], declared[0].configure(declared[1])
    with closing(make_batch(env, 1, options)) as batch:
        return batch.system, batch.config


def reset_unused_options(
    env: Environment, options: Mapping[str, Any], variants: Iterable[Mapping[str, Any]]
) -> dict[str, Any]:
    """`options`, with each one reset that has no effect here but has one in some of `variants`.

    So the points of a sweep, or the members of a mix, may share an option that only some read.
    One that none reads stays, and is refused when the environment is made.
    """
    unused = _find_unused_options(env, options)
    never_used = set(unused)
    for variant in variants:
        if not never_used:
            break
        never_used -= variant.keys() - _find_unused_options(env, variant).keys()
    return {**options, **{key: value for key, value in unused.items() if key not in never_used}}


def _find_unused_options(env: Environment, options: Mapping[str, Any]) -> dict[str, Any]:
    try:
        system_and_config(env, options)
    except MumimoError as error:  # Any other is reported when the environment is made.
        return error.replacements if isinstance(error, UnusedOptionError) else {}
    return {}


def make_batch(
    env: Environment,
    row_count: int,
    options: Mapping[str, Any],
    autoreset_mode: AutoresetMode = AutoresetMode.DISABLED,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
) -> Batch:
    """`row_count` parallel episodes: in one simulator, unless that would leave a wrapper out.

    Wrappers keep the one simulator if they are those of `mumimo_envs.wrappers`, or if the id has a
    `vector_entry_point` that agrees with its `entry_point`.
    """
    if row_count < 1:
        raise MumimoError(f"num_envs must be at least 1, not {row_count!r}.")
    settings = row_count, autoreset_mode, max_episode_steps
    if declared := _get_declared_system(env, options):
        return SchedulingVectorEnv(declared[0], *settings, render_mode, **declared[1])
    spec = None if callable(env) else _find_spec(env)
    if spec and (replaced_types := _find_replaced_wrappers(spec, options)) is not None:
        vector_env = _make_vector_env(spec, row_count, options)
        limits = filter(None, (max_episode_steps, vector_env.unwrapped.max_episode_steps))
        vector_env.unwrapped.max_episode_steps = min(limits, default=None)
        return WrappedBatch(
            _set_render_mode(vector_env, render_mode), autoreset_mode, replaced_types
        )
    first = _set_render_mode(make_env(env, options), render_mode)
    base_env, layers = first.unwrapped, list_wrappers(first)
    if type(base_env) is SchedulingEnv and all(map(wrappers.is_built_in, layers)):
        batch: Batch = SchedulingVectorEnv(
            base_env.system, *settings, base_env.render_mode, **base_env.options
        )
        for layer in reversed(layers):
            batch = wrappers.vector.Recoded(batch, layer.make_recoding)
        return batch
    envs = [
        first,
        *(_set_render_mode(make_env(env, options), render_mode) for _ in range(row_count - 1)),
    ]
    if max_episode_steps:
        envs = [TimeLimit(row, max_episode_steps) for row in envs]
    return SequentialVectorEnv(envs, autoreset_mode)


def make_cell_batch(
    env: Environment,
    row_count: int,
    options: Mapping[str, Any],
    neighbour_weight: float = 0.0,
    is_paired: bool = False,
) -> Batch:
    """Like `make_batch`, but a network has a row for each of its cells: see `CellBatch`.

    `row_count` is rounded up to whole networks, and with `is_paired` to an even number of them.
    """
    config, multiple = system_and_config(env, options)[1], 1 + is_paired
    cell_count = config.num_cells if config else 1
    batch = make_batch(env, multiple * math.ceil(row_count / (multiple * cell_count)), options)
    return batch if cell_count == 1 else CellBatch(batch, neighbour_weight)


def is_native(batch: VectorEnv[Any, Any, Any]) -> TypeIs[SchedulingVectorEnv | CellBatch]:
    """Whether `batch` is the bare simulator: no wrapper changes its rewards, spaces or endings."""
    return type(batch.networks if type(batch) is CellBatch else batch) is SchedulingVectorEnv


def _find_spec(env_id: str) -> EnvSpec:
    module, _, name = str(env_id).rpartition(":")
    if module:
        import_module(module, env_id)
    if name not in gymnasium.registry:
        advice = "For one of your own, write module:id, with the module that registers it."
        raise MumimoError(
            f"{make_unknown_name_error('environment', name, list_env_ids())} {advice}"
        )
    return gymnasium.registry[name]


def _get_declared_system(
    env: Environment, options: Mapping[str, Any]
) -> tuple[System, dict[str, Any]] | None:
    """The system and its options, if the id's registration shows that it has no wrapper."""
    spec = None if callable(env) else _find_spec(env)
    if not spec or (spec.entry_point, spec.vector_entry_point) not in _NATIVE_ENTRY_POINTS:
        return None
    if spec.additional_wrappers or spec.max_episode_steps:
        return None
    _validate_option_names(options)
    keywords = {**spec.kwargs, **options}
    keywords.pop("render_mode", None)
    return resolve_component(keywords.pop("system"), {}, "system"), keywords


def _set_render_mode(env: Any, render_mode: str | None) -> Any:
    """Set it on the base environment, because a user's function may not take the keyword."""
    if render_mode is not None:
        if render_mode not in (modes := env.metadata.get("render_modes", ())):
            raise make_unknown_name_error("render_mode", render_mode, modes)
        env.unwrapped.render_mode = render_mode
    return env


def _make_vector_env(spec: EnvSpec, row_count: int, options: Mapping[str, Any]) -> Any:
    _validate_option_names(options)
    keywords = {**copy.deepcopy(spec.kwargs), **options, "num_envs": row_count}
    env = build(
        resolve_component(spec.vector_entry_point, {}, "vector entry point"), keywords, "option"
    )
    native_env = get_native_env(env) if isinstance(env, VectorEnv) else None
    if not isinstance(native_env, SchedulingVectorEnv) or env.num_envs != row_count:
        raise MumimoError(
            f"The vector_entry_point of {spec.id} must return gymnasium.make_vec(ID, num_envs) of "
            f"a scheduling system, under any vector wrappers, not {env!r}."
        )
    native_env.max_episode_steps = native_env.max_episode_steps or spec.max_episode_steps
    native_env.autoreset_mode = AutoresetMode.DISABLED  # `WrappedBatch` resets the wrappers too.
    return env


#: What `_find_replaced_wrappers` returned, by registration and options.
_replaced_wrappers: dict[str, list[type] | None] = {}


def _find_replaced_wrappers(spec: EnvSpec, options: Mapping[str, Any]) -> list[type] | None:
    """The single wrappers that the id's `vector_entry_point` replaces. None if it is unusable."""
    if spec.vector_entry_point is None or spec.additional_wrappers:
        return None
    if spec.entry_point is None or spec.max_episode_steps:
        return None if spec.entry_point else []
    key = repr(
        (spec.id, spec.entry_point, spec.vector_entry_point, as_json([spec.kwargs, options]))
    )
    if key not in _replaced_wrappers:
        with closing(
            SequentialVectorEnv([make_env(spec.id, options)], AutoresetMode.DISABLED)
        ) as single:
            is_usable = single.system and _check_agreement(single, spec, options)
            _replaced_wrappers[key] = list_wrapper_types(single) if is_usable else None
    return _replaced_wrappers[key]


def _check_agreement(
    single: SequentialVectorEnv, spec: EnvSpec, options: Mapping[str, Any]
) -> bool:
    try:
        vector = WrappedBatch(_make_vector_env(spec, 1, options), AutoresetMode.DISABLED)
    except MumimoError as error:
        difference = f"cannot be used. {error}"
    else:
        with closing(vector):
            if not (mismatch := find_mismatch(single, vector)):
                return True
        difference = f"differs from its entry_point in {mismatch}."
    logging.getLogger("mumimo_envs").warning(
        "Using an environment for each row, which is slower: the vector_entry_point of %s %s",
        spec.id,
        difference,
    )
    return False


def _validate_option_names(options: Mapping[str, Any]) -> None:
    if reserved := _ADAPTER_KEYWORDS & set(options):
        raise MumimoError(
            f"{reserved.pop()} is not an option of the system. To shorten episodes, set horizon."
        )
