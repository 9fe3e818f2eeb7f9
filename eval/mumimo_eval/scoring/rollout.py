"""Scoring an agent, for comparisons, sweeps and training alike."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from itertools import groupby, islice
from typing import Any

import numpy as np

from mumimo_agents import Agent, find_scheme
from mumimo_agents.per_cell import adapt_to_cells, get_agent_kind
from mumimo_agents.runs import is_finished
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config_log import ConfigLog
from mumimo_envs.core.json_data import as_json
from mumimo_envs.core.make import (
    Batch,
    Environment,
    is_native,
    make_batch,
    resolve_env_id,
    system_and_config,
)
from mumimo_envs.core.memory import explain_memory_errors, get_free_memory, require_memory
from mumimo_envs.core.streams import Episode
from mumimo_envs.errors import BatchingError, MumimoError
from mumimo_eval.runtime.threads import use_one_torch_thread
from mumimo_eval.scoring.episodes import Transition, run_episodes
from mumimo_eval.scoring.labels import get_run_directory, make_label
from mumimo_eval.scoring.metrics import (
    MetricAccumulator,
    get_display,
    list_metrics,
    pad,
    select_reported_metrics,
)
from mumimo_eval.scoring.result import Result

MAX_EPISODES = 1_000_000
#: An episode that outlasts this, and its own stated limit, is taken to be endless.
MAX_STEPS = 100_000
#: Every run validates on episodes of this seed, so that learning curves can be compared.
CURVE_SEED = 0
_MAX_BATCH_SIZE = 64
#: A larger batch of networks is no faster.
_MAX_BATCH_CELLS = 288
_BATCH_BYTES = 2**30
_METRIC_BYTES_PER_STEP = 300

#: Entered for each batch before its reset. It yields the function to call with each step. A batch
#: that leaves it with an exception does not count, and its episodes may be run again.
type Recorder = Callable[[Batch], AbstractContextManager[Callable[[Transition], None]]]


class Evaluator:
    """An agent on an environment. Making one checks that the two fit."""

    def __init__(self, env: Environment, agent: Agent, options: Mapping[str, Any]) -> None:
        self.env_id, self.agent, self._env, self._options = resolve_env_id(env), agent, env, options
        #: What its results say of the agent.
        self.about: dict[str, Any] = {}
        self._complexity: dict[str, float] = {}
        with (
            explain_memory_errors(),
            use_one_torch_thread(),
            closing(make_batch(env, 1, options)) as batch,
        ):
            self.system, self.config = batch.system, batch.config
            self._actor = adapt_to_cells(agent, self.config, batch)
            self._cell_count = self.config.num_cells if self.config else 1
            #: False under wrappers, and for a foreign environment.
            self.native = is_native(batch)
            limit = batch.spec and batch.spec.max_episode_steps
            #: The steps of a full episode. None if the environment does not say.
            self.horizon = self.config.horizon if self.config else limit
            require_memory(
                self._estimate_bytes(1),
                "One episode with this agent",
                "Use fewer users or antennas.",
            )
            if not agent.is_sequential:  # Find any other mismatch, and compile before timing.
                first, *_ = islice(run_episodes(batch, self._actor, [Episode(0)]), 2)
                self._complexity = self._actor.measure_complexity(first.observation)

    def run(
        self,
        episodes: int,
        seed: int,
        split: str = "test",
        *,
        picture: bool = False,
        keep_steps: bool = False,
        advance: Callable[[float], None] | None = None,
        recorder: Recorder | None = None,
        first_episode: int = 0,
    ) -> Result:
        """Run so many `episodes` of (seed, split), counting from the index `first_episode`.

        `advance` gets the progress, in episodes.
        """
        check_episodes(episodes, seed, split)
        declared = list_metrics(self.system, self.native)
        scores: Arrays = defaultdict(lambda: np.full(episodes, np.nan))
        curves: Arrays = {}  # (steps, 2): sums over episodes, and how many were summed.
        user_rates: list[Array] = []
        units, step_rewards, configs, frame = [], [], ConfigLog(), None
        # A shared environment, per-episode options or a stateful function need one row.
        for max_rows, errors in ((_MAX_BATCH_SIZE, [BatchingError]), (1, [])):
            remaining = np.arange(sum(map(len, user_rates)), episodes)
            with explain_memory_errors(), use_one_torch_thread(), suppress(*errors):
                for env, indices in self._make_batches(remaining, max_rows):
                    names = [Episode(seed, split, first_episode + int(i)) for i in indices]
                    with recorder(env) if recorder else nullcontext() as record_step:
                        accumulator, drawn = self._run_batch(
                            env, names, picture and not indices[0], advance, record_step
                        )
                    frame = frame if drawn is None else drawn
                    for name, values in accumulator.metrics(declared).items():
                        scores[name][indices] = values
                    _add_curves(curves, accumulator.steps())
                    configs.add(env.config, len(indices))
                    user_rates.append(accumulator.user_rates())
                    units += [] if accumulator.units is None else [accumulator.units]
                    step_rewards += [accumulator.steps()["reward"]] if keep_steps else []
        longest = len(curves["reward"])
        scores = select_reported_metrics(scores, declared)
        scores |= {name: np.full(episodes, float(v)) for name, v in self._complexity.items()}
        return Result(
            self.env_id,
            seed,
            split,
            as_json(self._options) | configs.as_json(),
            scores,
            {name: get_display(name, declared) for name in scores},
            {k: v[:, 0] / np.where(v[:, 1], v[:, 1], np.nan) for k, v in curves.items()},
            np.concatenate(user_rates),
            units[0]._replace(ids=np.concatenate([batch.ids for batch in units]))
            if units
            else None,
            frame,
            np.hstack([pad(batch, longest) for batch in step_rewards] or [np.empty(0)]).T,
            self.system.scheme_options if self.system else (),
            agent_kind=get_agent_kind(self._actor, self.config),
            **self.about,
        )

    def _estimate_bytes(self, row_count: int) -> int:
        if self.config is None:
            return 0
        simulator, cells = self.config.memory_bytes, self._cell_count
        environment = simulator(row_count * cells) if self.native else row_count * simulator(cells)
        metric_bytes = row_count * self.config.horizon * _METRIC_BYTES_PER_STEP
        return environment + metric_bytes + self._actor.memory_bytes(self.config, row_count)

    def _make_batches(self, indices: Array, max_rows: int) -> Iterator[tuple[Batch, Array]]:
        """Even batches that fit in memory. An episode that may never end is first tried alone."""
        alone = self._estimate_bytes(1)
        room = min(_BATCH_BYTES, (get_free_memory() - alone) // 2)
        max_rows = min(max_rows, math.ceil(_MAX_BATCH_CELLS / self._cell_count))
        rows = min(max(room // max(self._estimate_bytes(2) - alone, 1), 1), max_rows)
        first, rest = np.split(indices, [0 if self.horizon else 1])
        batches = [first, *np.array_split(rest, math.ceil(len(rest) / rows) or 1)]
        for size, alike in groupby(filter(len, batches), len):
            with closing(make_batch(self._env, size, self._options)) as env:
                yield from ((env, batch) for batch in alike)

    def _run_batch(
        self,
        env: Batch,
        episodes: list[Episode],
        picture: bool,
        advance: Callable[[float], None] | None,
        record_step: Callable[[Transition], None] | None,
    ) -> tuple[MetricAccumulator, Array | None]:
        horizon, frame = self.horizon or MAX_STEPS, None
        accumulator = MetricAccumulator(len(episodes), self.horizon or 256, self.native)
        for step, transition in enumerate(run_episodes(env, self._actor, episodes), 1):
            accumulator.add(transition)
            if record_step is not None:
                record_step(transition)
            ended = transition.terminated | transition.truncated
            if picture and frame is None and (step > horizon // 2 or ended[0]):
                frame = env.picture(0)
            if advance is not None:
                advance(len(episodes) * (1 - (step - 1) / horizon if ended.all() else 1 / horizon))
            if step > max(horizon, MAX_STEPS):
                raise MumimoError(
                    f"An episode of {self.env_id} has not ended after {step - 1:,} steps. Register "
                    "it with max_episode_steps, or wrap it in gymnasium.wrappers.TimeLimit."
                )
        return accumulator, frame


def make_evaluator(
    env: Environment, agent: Any, options: Mapping[str, Any] | None = None
) -> Evaluator:
    """Resolve any form of agent, and check it against the environment."""
    scheme = find_scheme(agent, system_and_config(env, options or {})[0])
    about: dict[str, Any] = {"label": make_label(agent)}
    if directory := get_run_directory(agent):
        about |= {"run_folder": str(directory), "unfinished": not is_finished(directory)}
    evaluator = Evaluator(env, scheme.make_agent(), scheme.env_options(options or {}))
    evaluator.about = about
    return evaluator


def hold_out_data(
    env: Environment, agents: Iterable[Any], options: Mapping[str, Any], split: str
) -> dict[str, Any]:
    """`options`, and any more that keep test episodes from the data that the agents trained on."""
    runs = [agent for agent in agents if get_run_directory(agent)] if split == "test" else []
    system, config = system_and_config(env, options) if runs else (None, None)
    if config is None:
        return dict(options)
    trained = (find_scheme(run, system).make_agent() for run in runs)
    trained_on = [entry for agent in trained for entry in getattr(agent, "trained_on", ())]
    return {**options, **config.held_out_options(trained_on, options)}


def _add_curves(curves: Arrays, steps: Arrays) -> None:
    for key, values in steps.items():
        added = np.stack([np.nansum(values, axis=1), (~np.isnan(values)).sum(axis=1)], axis=1)
        previous = curves.get(key, added[:0])
        length = max(len(previous), len(added))
        curves[key] = pad(previous, length, 0) + pad(added, length, 0)


def check_episodes(episodes: int, seed: int, split: str) -> None:
    """Refuse a bad episode count, seed or split."""
    whole = isinstance(episodes, int | np.integer) and not isinstance(episodes, bool)
    if not whole or not 1 <= episodes <= MAX_EPISODES:
        raise MumimoError(f"episodes must be from 1 to {MAX_EPISODES:,}, not {episodes!r}.")
    Episode(seed, split)
