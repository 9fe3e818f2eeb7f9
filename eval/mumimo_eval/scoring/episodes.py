"""The one rollout loop, for scoring and for the learners."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mumimo_agents import Agent
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.feedback import FeedbackFilter
from mumimo_envs.core.make import Batch, is_native
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.core.unwrapping import get_spaces, list_wrapper_types
from mumimo_envs.core.wrapped_batch import copy_arrays


class Transition(NamedTuple):
    """One step of a batch. The agent shares these arrays and may change them in place."""

    observation: Any
    action: Any
    #: As the environment returned it. The agent gets it once the base station could know it.
    reward: Array
    terminated: Array
    truncated: Array
    #: Includes the system's `hidden_info`.
    info: Arrays
    next_observation: Any
    #: (rows,) mask of the rows that took this step. The others had ended, and their reward is 0.
    active: Array
    decision_seconds: float


def run_episodes(batch: Batch, agent: Agent, episodes: list[Episode]) -> Iterator[Transition]:
    """Run `episodes[i]` in row i of `batch`, whose autoreset is disabled, until all have ended.

    The episodes must share a split, and may repeat. Each step is yielded after `agent.decide`
    and before `agent.observe`. Raises `BatchingError` if the rows cannot share the agent.
    """
    names = {"split": episodes[0].split, "episode": [episode.index for episode in episodes]}
    observation, _ = batch.reset(seed=[episode.seed for episode in episodes], options=names)
    config, system, native = batch.config, batch.system, is_native(batch)
    agent.wrapper_types = list_wrapper_types(batch)
    agent.attach(config, *get_spaces(batch), batch.action_masks)
    agent.reset(config, Streams.of(episodes, "agent"))
    active, feedback = np.ones(len(episodes), np.bool_), FeedbackFilter(system, config)
    while np.count_nonzero(active):
        start = time.perf_counter()
        action = agent.decide(observation)
        seconds = time.perf_counter() - start
        # A wrapper may keep the action, or put its own state in `info`. The agent gets neither.
        stepped = batch.step(action if native else copy_arrays(action))
        yield Transition._make((observation, action, *stepped[1:], stepped[0], active, seconds))
        observation, reward, terminated, truncated, info = stepped
        active = ~(terminated | truncated)
        reward, info = feedback.filter_step(reward, info)
        if not native:
            info = {key: copy_arrays(v) if v.dtype == object else v for key, v in info.items()}
        agent.observe(observation, reward, info)
