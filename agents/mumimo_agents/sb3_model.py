"""A Stable-Baselines3 model as an agent. Only whoever has such a model imports this."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from stable_baselines3.common import vec_env as sb3
from stable_baselines3.common.monitor import Monitor

from mumimo_agents.adapters import ObjectAgent
from mumimo_agents.agent import Agent
from mumimo_envs import wrappers
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.streams import Streams
from mumimo_envs.core.unwrapping import get_spaces, list_wrappers
from mumimo_envs.errors import MumimoError
from mumimo_envs.wrappers.recoding import Recoding, build_recoding
from mumimo_envs.wrappers.replay import RowRecoding, is_transparent

#: They need no agent of their own. `_Predictor` applies `VecNormalize`.
_PASSIVE = (Monitor, sb3.VecMonitor, sb3.VecNormalize, sb3.VecCheckNan, sb3.VecVideoRecorder)
#: They change nothing that a model sees, or they change the spaces, which `_Predictor` checks.
_SAFE_NAMES = {"Monitor", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", *wrappers.__all__}


class Sb3ModelAgent(ObjectAgent):
    """The model's most likely action, through those of its wrappers that the environment lacks.

    A wrapper with `wrap_agent(agent) -> Agent` gets the agent for the spaces outside it, and
    returns the agent for the spaces inside.
    """

    def __init__(self, model: Any) -> None:
        self._model = model

    def controls_network(self, observation_space: Any) -> bool:
        """Whether the model, or the environment under any of its wrappers, has this space."""
        layers = _list_layers(self._model.get_env(), self.wrapper_types)
        self.is_central = any(
            get_spaces(layer)[0] == observation_space
            for layer in (self._model, *layers, *map(_get_inner_env, layers))
        )
        return self.is_central

    def attach(self, config: SystemConfig | None, *args: Any, **kwargs: Any) -> None:
        """Wrap the model for this environment, or refuse it."""
        super().attach(config, *args, **kwargs)
        self._inner = self._inner or self._build_agent()
        self._inner.attach(config, *args, **kwargs)

    def _build_agent(self) -> Agent:
        agent: Agent = _Predictor(self._model)
        layers = _list_layers(self._model.get_env(), self.wrapper_types)
        files = {id(layer.results_writer): None for layer in layers if isinstance(layer, Monitor)}
        is_inside = False  # Of a wrapper that changes the spaces, and that the environment has too.
        for index, layer in enumerate(layers):
            kind, keeps_spaces = type(layer), get_spaces(layer) == get_spaces(_get_inner_env(layer))
            if is_inside or get_spaces(layer) == get_spaces(self):
                is_inside |= not keeps_spaces
                count = sum(type(other) is kind for other in layers[index:])
                if not keeps_spaces or count <= self.wrapper_types.count(kind):
                    continue
            if hasattr(kind, "wrap_agent") and not is_inside:
                agent = layer.wrap_agent(agent)
            elif wrappers.is_built_in(layer):
                for_cells = partial(build_recoding, layer.make_recoding)
                agent = _RecodedAgent(agent, for_cells if self.is_central else layer.make_recoding)
            elif RowRecoding.accepts(layer) and not is_inside:
                agent = _RecodedAgent(agent, partial(RowRecoding, layer))
            elif not (isinstance(layer, _PASSIVE) or is_transparent(layer, files)):
                raise _make_missing_wrapper_error(kind.__name__)
        return agent


class _Predictor(Agent):
    def __init__(self, model: Any) -> None:
        self._model, self._parameters = model, inspect.signature(model.predict).parameters

    def reset(self, config: SystemConfig | None, streams: Streams) -> None:
        self._row_count, self._state = streams.rows, None

    def attach(self, config: SystemConfig | None, *args: Any, **kwargs: Any) -> None:
        super().attach(config, *args, **kwargs)
        if get_spaces(self) != get_spaces(self._model):
            raise MumimoError(
                "This model's observation or action space is not the environment's. Use the "
                "options that it was trained with. If it was trained under wrappers, give it "
                "such an environment, as in PPO.load(path, env=wrapped)."
            )

    def act(self, observation: Any) -> Any:
        if (normalizer := self._model.get_vec_normalize_env()) is not None:
            observation = normalizer.normalize_obs(observation)
        is_masked = "action_masks" in self._parameters and self.action_masks
        keywords = {"action_masks": self.action_masks()} if is_masked else {}
        starts = np.full(self._row_count, self._state is None)
        action, self._state = self._model.predict(
            observation, self._state, starts, deterministic=True, **keywords
        )
        return action


class _RecodedAgent(Agent):
    """`agent` outside a wrapper, as an agent for the spaces inside it."""

    def __init__(self, agent: Agent, make_recoding: Callable[..., Recoding]) -> None:
        self._agent, self._make_recoding = agent, make_recoding

    def attach(self, config: SystemConfig | None, *args: Any, **kwargs: Any) -> None:
        super().attach(config, *args, **kwargs)
        masks = self.action_masks
        inner = SimpleNamespace(config=config, action_masks=masks)
        recoding = self._recoding = self._make_recoding(inner, *get_spaces(self))
        self._agent.attach(
            config, *get_spaces(recoding), masks and (lambda: recoding.convert_masks(masks()))
        )

    def reset(self, config: SystemConfig | None, streams: Streams) -> None:
        self._recoded: Any = None  # A wrapper may keep state, so it sees each observation once.
        self._recoding.reset(streams)
        self._agent.reset(config, streams)

    def act(self, observation: Any) -> Any:
        recoded, self._recoded = self._recoded, None
        recoded = self._recoding.observation(observation) if recoded is None else recoded
        return self._recoding.action(self._agent.decide(recoded))

    def observe(self, observation: Any, reward: Any, info: Any) -> None:
        if self._recoding.observe:
            self._recoding.observe(observation, reward, info)
        self._recoded = self._recoding.observation(observation)
        self._agent.observe(self._recoded, reward, info)


def _get_inner_env(layer: Any) -> Any:
    return layer.venv if isinstance(layer, sb3.VecEnvWrapper) else layer.env


def _list_layers(vec_env: Any, available_types: Sequence[type]) -> list[Any]:
    """The wrappers of an SB3 `VecEnv` and of its first environment, outermost first."""
    if isinstance(vec_env, sb3.VecEnvWrapper):
        return [vec_env, *_list_layers(vec_env.venv, available_types)]
    if isinstance(vec_env, sb3.SubprocVecEnv) and not vec_env.closed:
        # Wrappers in other processes cannot be applied, so the environment must have them all.
        names = re.findall(r"<(\w+)(?=<\w+[< ])", vec_env.env_method("__str__", indices=0)[0])
        if missing := {*names} - {kind.__name__ for kind in available_types} - _SAFE_NAMES:
            raise _make_missing_wrapper_error(min(missing))
    return list_wrappers(vec_env.envs[0]) if hasattr(vec_env, "envs") else []


def _make_missing_wrapper_error(name: str) -> MumimoError:
    return MumimoError(
        f"This model was trained under {name}, which cannot be applied away from its environment. "
        "Score it on an environment that has that wrapper, or give the wrapper a wrap_agent method."
    )
