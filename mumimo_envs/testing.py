"""Checks that a system keeps the promises that comparisons and training rely on."""

import copy
import dataclasses
import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

from mumimo_envs.arrays import Array
from mumimo_envs.core.cells import CELL_REWARD
from mumimo_envs.core.metrics import EpisodeRecord
from mumimo_envs.errors import MumimoError

#: Rates may differ by this share between batch sizes, as sums are then taken in another order.
ROUNDING = 1e-4


def check_system(env_id: str, **options: Any) -> None:
    """Raise an `AssertionError` that names the first promise that a registered system breaks.

    It plays about forty episodes of random actions, so pass options that keep them short.

    Args:
        env_id: A registered id, or `module:id`.
        **options: The environment's options.
    """
    single = partial(gymnasium.make, env_id, disable_env_checker=True, **options)
    batch = partial(gymnasium.make_vec, env_id, **options)
    _check_steps(single().unwrapped)
    _check_declaration(single().unwrapped)
    _check_episode_names(single())
    _check_rows(single, batch(num_envs=3))
    for make in (single, partial(batch, num_envs=2)):
        _check_arrays_are_the_callers(make)
        _check_pickling(make())
    _check_picture(single(), single())
    env = single().unwrapped  # `make` warns of an id that has a later version.
    with _check_contract("Gymnasium's checker passes"), warnings.catch_warnings():
        warnings.filterwarnings("error", module="gymnasium")
        check_env(env, skip_render_check=True)


def assert_same(one: Any, other: Any, rtol: float = 0.0) -> None:
    """Two observations, infos or results of `step` are equal, or equal to rounding."""
    if isinstance(one, dict):
        assert one.keys() == other.keys(), f"The keys differ in {one.keys() ^ other.keys()}."
        for key in one:
            assert_same(one[key], other[key], rtol)
    elif isinstance(one, tuple | list):
        for mine, theirs in zip(one, other, strict=True):
            assert_same(mine, theirs, rtol)
    else:
        np.testing.assert_allclose(one, other, rtol=rtol, atol=rtol, equal_nan=False)


def sample_actions(space: Any, steps: int, seed: int = 0) -> Array:
    """Actions whose share of requests changes from step to step, so that some break the limit."""
    rng, shape = np.random.default_rng(seed), (steps, *space.shape)
    asked = rng.random(shape) < rng.random((*shape[:-1], 1))
    choices = space.nvec if isinstance(space, gymnasium.spaces.MultiDiscrete) else space.high + 1
    return asked * rng.integers(1, choices, shape)


def get_row(batched: Any, row: int) -> Any:
    """One row of what a batch returned, without Gymnasium's `_key` masks."""
    if isinstance(batched, dict):
        return {key: value[row] for key, value in batched.items() if not key.startswith("_")}
    return [get_row(item, row) for item in batched] if isinstance(batched, tuple) else batched[row]


@contextmanager
def _check_contract(words: str) -> Iterator[None]:
    try:
        yield
    except (AssertionError, MumimoError, UserWarning) as error:
        raise AssertionError(f"This does not hold: {words}. {error}") from error


def _run_episode(env: Any, handle: Callable[[Any], Any] = copy.deepcopy, **reset: Any) -> list[Any]:
    """What `handle` makes of the reset and of each step, under fixed actions."""
    first = handle(env.reset(**reset))
    actions = sample_actions(env.action_space, env.unwrapped.config.horizon)
    return [first, *(handle(env.step(action)) for action in actions)]


def _get_shapes(info: dict[str, Any]) -> dict[str, Any]:
    return {key: np.shape(value) for key, value in info.items()}


def _check_steps(env: Any) -> None:
    (observation, blank), *steps = _run_episode(env, seed=0)
    with _check_contract("observations lie in their spaces"):
        for observed in [observation, *(step[0] for step in steps)]:
            assert observed.keys() == env.observation_space.keys(), "The keys differ."
            for key, value in observed.items():
                assert value in env.observation_space[key], f"{key} does not."
    with _check_contract("info is finite, and has the keys and shapes of blank_info()"):
        for *_, info in steps:
            assert_same(_get_shapes(info), _get_shapes(blank))
            assert all(np.isfinite(value).all() for value in info.values())
    with _check_contract("an episode ends at its horizon, as the system declares"):
        end = (not env.system.truncates, env.system.truncates)
        assert [step[2:4] for step in steps] == [(False, False)] * (len(steps) - 1) + [end]
    with _check_contract("serving nobody is allowed, and gives no rate"):
        env.reset(seed=0)
        choices = env.action_space.nvec
        masks = env.action_masks()
        assert masks.shape == (choices.sum(),) and masks[choices.cumsum() - choices].all()
        info = env.step(np.zeros_like(choices))[4]
        assert not info["scheduled"].any() and not info["rates"].any()


def _check_declaration(env: Any) -> None:
    system, (_, *steps) = env.system, _run_episode(env, seed=0)
    infos = [info | {"reward": reward} for _, reward, _, _, info in steps]
    with _check_contract("the config resolves without a simulator"):
        assert system.configure(env.options) == env.config
    with _check_contract("scheme options are fields of the config, and hidden keys are in info"):
        fields = {field.name for field in dataclasses.fields(env.config)}
        strays = {*system.scheme_options} - fields | {*system.hidden_info} - {*infos[0]}
        assert not strays, f"{sorted(strays)} are not."
    with _check_contract("each metric is a number"):
        columns = {key: np.array([info[key] for info in infos], float) for key in infos[0]}
        scalars = {key: values for key, values in columns.items() if values.ndim == 1}
        record = EpisodeRecord(scalars, columns["rates"].mean(axis=0))
        for name, metric in system.metrics.items():
            assert np.ndim(metric.compute(record)) == 0, f"{name} is not."


def _check_episode_names(env: Any) -> None:
    def run_rates(**reset: Any) -> bytes:
        return np.array([step[4]["rates"] for step in _run_episode(env, **reset)[1:]]).tobytes()

    in_turn = [run_rates(seed=3, options={"split": "test"}), run_rates(), run_rates()]
    with _check_contract("a seed, a split and an index fix an episode. Draw only from Streams"):
        assert in_turn[2] == run_rates(seed=3, options={"split": "test", "episode": 2})
    with _check_contract("episodes with different names differ"):
        others = [
            run_rates(seed=3),
            run_rates(seed=4),
            run_rates(seed=3, options={"split": "validation"}),
        ]
        assert len({*in_turn, *others}) == 6


def _check_rows(single: Callable[[], Any], envs: Any) -> None:
    horizon = envs.unwrapped.config.horizon
    actions = sample_actions(envs.action_space, 2 * horizon + 1)
    batched = [envs.reset(seed=10), *map(envs.step, actions)]
    with _check_contract("a row of a batch plays what a single environment does"):
        for row in range(envs.num_envs):
            env = single()
            alone = [env.reset(seed=10 + row), *map(env.step, actions[:horizon, row])]
            observation, info = env.reset()  # A batch spends the step after the end on this.
            alone += [(observation, 0, False, False, info)]
            alone += map(env.step, actions[horizon + 1 :, row])
            assert_same([get_row(step, row) for step in batched], alone, ROUNDING)


def _check_arrays_are_the_callers(make: Callable[..., Any]) -> None:
    def overwrite_arrays(items: Any) -> Any:
        snapshot = copy.deepcopy(items)
        for item in items:
            for value in item.values() if isinstance(item, dict) else [item]:
                if isinstance(value, np.ndarray):
                    value[...] = 1
        return snapshot

    expected = _run_episode(make(), seed=0)
    with _check_contract("later steps leave earlier arrays alone. Return fresh ones"):
        assert_same(_run_episode(make(), lambda step: step, seed=0), expected)
    with _check_contract("writing to a returned array leaves the simulator alone. Return copies"):
        assert_same(_run_episode(make(), overwrite_arrays, seed=0), expected)
    with _check_contract("a reward that works in place changes nothing else"):
        env = make(reward=lambda config, outcome: overwrite_arrays(outcome).sum_rate)
        for step, other in zip(_run_episode(env, seed=0), expected, strict=True):
            assert_same(step[0], other[0])
            assert_same(step[-1] | {CELL_REWARD: 0}, other[-1] | {CELL_REWARD: 0})


def _check_pickling(env: Any) -> None:
    actions = sample_actions(env.action_space, env.unwrapped.config.horizon)
    before, after = np.array_split(actions, 2)
    env.reset(seed=0)
    for action in before:
        env.step(action)
    twin = pickle.loads(pickle.dumps(env))
    with _check_contract("a pickled environment carries on in mid-episode"):
        assert_same([*map(twin.step, after), twin.reset()], [*map(env.step, after), env.reset()])


def _check_picture(env: Any, unseen: Any) -> None:
    pictures: list[Array] = []

    def observe_once(step: Any) -> Any:
        if len(step) == 5 and not pictures:
            pictures.append(env.unwrapped.picture())
        return step

    env.unwrapped.set_tracing(True)
    contract = "a picture is (height, width, 3) uint8, and drawing or tracing changes nothing"
    with _check_contract(contract):
        assert_same(_run_episode(env, observe_once, seed=0), _run_episode(unseen, seed=0))
        assert pictures[0].shape[2:] == (3,) and pictures[0].dtype == np.uint8
    with _check_contract("the simulator returns the declared trace_columns and histograms"):
        names = {*env.unwrapped.pop_trace()[0], *env.unwrapped.read_histograms()}
    with _check_contract("no trace column or histogram has the name of a metric"):
        assert not (shared := names & {*env.unwrapped.system.metrics}), f"{sorted(shared)} do."
