"""`trace`: one episode as a table, with a row for each step and user."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mumimo_agents import Scheme
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.make import Batch, Environment
from mumimo_envs.core.streams import Episode
from mumimo_eval.scoring.episodes import Transition
from mumimo_eval.scoring.result import Result
from mumimo_eval.scoring.rollout import Evaluator, hold_out_data, make_evaluator
from mumimo_eval.traces.reading import get_trace_columns, open_tracing

if TYPE_CHECKING:
    from pandas import DataFrame


class EpisodeTrace(NamedTuple):
    """One agent's episode.

    Attributes:
        table: What `trace` returns.
        result: The episode's scores.
        pictures: (height, width, 3) uint8, by the step after which each was drawn.
    """

    table: DataFrame
    result: Result
    pictures: dict[int, Array]


def trace(
    env_id: Environment,
    agent: Any,
    episode: int = 0,
    *,
    seed: int = 0,
    split: str = "test",
    env_kwargs: Mapping[str, Any] | None = None,
    agent_kwargs: Mapping[str, Any] | None = None,
) -> DataFrame:
    """Run one of the episodes that `evaluate` runs, and return what happened to each user.

    Args:
        env_id: A registered id, `module:id`, or a function that makes an environment.
        agent: Anything that `evaluate` takes. It sees no more than it does there.
        episode: The episode's index, from 0.
        seed: With `split`, it names the set of episodes.
        split: "train", "validation" or "test".
        env_kwargs: The environment's options.
        agent_kwargs: The agent's parameters.

    Returns:
        A row for each `step` (from 1) and `user` (from 0), with `scheduled`, `rate` in bit/s/Hz
        after overhead, and the system's `trace_columns`, which are NaN where they do not apply.
        `reward` is the whole step's, repeated for each user. A network numbers its users cell by
        cell, and adds their `cell`. An environment that is no scheduling system has a row for each
        step, with its `reward` and every number in its `info`.
    """
    name, scheme = Episode(seed, split, episode), Scheme(agent).with_settings(agent_kwargs or {})
    options = hold_out_data(env_id, [scheme], env_kwargs or {}, split)
    return trace_episode(make_evaluator(env_id, scheme, options), name).table


def trace_episode(
    evaluator: Evaluator, episode: Episode, picture_steps: Collection[int] = ()
) -> EpisodeTrace:
    """Run and trace one episode.

    Args:
        evaluator: The agent on its environment.
        episode: The seed, split and index.
        picture_steps: The steps, from 1, after which a scheduling system draws its picture.
    """
    from pandas import DataFrame  # 0.3 s that a bare rollout need not pay.

    names, recorder = get_trace_columns(evaluator.system), _StepRecorder(picture_steps)
    result = evaluator.run(
        1,
        episode.seed,
        episode.split,
        first_episode=episode.index,
        recorder=recorder if names else None,
    )
    if not names:  # The mean curves of one episode are its values.
        steps = np.arange(len(result.curves["reward"])) + 1
        return EpisodeTrace(DataFrame({"step": steps} | result.curves), result, {})
    columns = {name: np.array([step[name][0] for step in recorder.steps]) for name in names}
    users, cells = evaluator.config.num_users, evaluator.config.num_cells
    step, user = np.indices((len(recorder.steps), cells * users)).reshape(2, -1)
    table = {"step": step + 1} | ({"cell": user // users} if cells > 1 else {})
    table |= {"user": user, "reward": np.array(recorder.rewards)[step]}
    table |= {name: values.ravel() for name, values in columns.items()}
    return EpisodeTrace(DataFrame(table), result, recorder.pictures)


class _StepRecorder:
    """Keeps the simulator's steps, of which a wrapper's step may take several, or none."""

    def __init__(self, picture_steps: Collection[int]) -> None:
        self._picture_steps = set(picture_steps)

    @contextmanager
    def __call__(self, batch: Batch) -> Iterator[Callable[[Transition], None]]:
        self.steps: list[Arrays] = []
        self.rewards: list[float] = []
        self.pictures: dict[int, Array] = {}
        pending_reward = 0.0

        def record_step(transition: Transition) -> None:
            nonlocal pending_reward
            pending_reward += float(transition.reward[0])
            if steps := native_env.pop_trace():
                previous_count = len(self.steps)
                self.steps += steps
                self.rewards += [0.0] * (len(steps) - 1) + [pending_reward]
                pending_reward = 0.0
                due = self._picture_steps.intersection(
                    range(previous_count + 1, len(self.steps) + 1)
                )
                if due and (picture := batch.picture(0)) is not None:
                    self.pictures[len(self.steps)] = picture

        with open_tracing(batch) as ((_, native_env),):
            yield record_step
        if self.rewards:
            self.rewards[-1] += pending_reward
