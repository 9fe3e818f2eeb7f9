"""Scoring the network and the baselines on the same validation episodes."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_name

from mumimo_agents import get_schemes
from mumimo_agents.neural.network import Network
from mumimo_agents.scheme import Scheme, is_same_option
from mumimo_agents.systems import get_profile
from mumimo_envs.arrays import Array
from mumimo_envs.core.make import system_and_config
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.files import get_versions
from mumimo_eval.scoring.labels import label_agents
from mumimo_eval.scoring.metrics import COST_METRICS, CURVE_METRICS
from mumimo_eval.scoring.rollout import CURVE_SEED, Evaluator, make_evaluator
from mumimo_eval.scoring.statistics import SampleClusters, estimate_mean
from mumimo_eval.scoring.tuning import TUNE_EPISODES, tune_for_scoring
from mumimo_train.settings import Run


class Scores(NamedTuple):
    """One agent's validation, averaged over the run's variants."""

    #: A row of `curve.csv`, without its step.
    means: dict[str, float]
    #: Each episode's value of the metric to maximise.
    episodes: Array
    units: SampleClusters | None


def _name_default_baselines(run: Run, config: Any) -> list[str]:
    """The system's baselines, each under the name that `compare` gives it by default.

    A scheduler is the same agent as a scheme of it whose options the run has anyway.
    """
    profile, system = get_profile(config), system_and_config(run.env, run.options)[0]
    schemes, aliases = get_schemes(system), dict[str, str]()
    configs = [system_and_config(run.env, options)[1] for options in run.variants()]
    for name in filter(schemes.__contains__, profile.lineup):
        options = schemes[name].options.items()
        if all(is_same_option(getattr(c, k, None), value) for c in configs for k, value in options):
            bare = replace(schemes[name], options={})
            aliases |= {other: name for other in profile.rivals if schemes.get(other) == bare}
    return list(dict.fromkeys(aliases.get(name, name) for name in profile.rivals))


class Validator:
    """Making one checks that the network and every baseline fit every variant."""

    def __init__(self, run: Run, network: Network) -> None:
        self._run, self._network = run, network
        #: The processor and the library versions, which decide how scores are rounded.
        self.platform = " ".join(
            [run.training.device, get_host_cpu_name(), *get_versions().values()]
        )
        self._evaluators = [Evaluator(run.env, network.agent(), v) for v in run.variants()]
        named = run.training.baselines
        names = named.split(",") if isinstance(named, str) else named
        names = _name_default_baselines(run, network.task.config) if named is None else names
        self._baselines = {}
        for label, name in (label_agents((None, name) for name in names) if names else {}).items():
            try:
                self._baselines[label] = self._tune_evaluators(name)
            except MumimoError as error:
                if named is not None:
                    raise MumimoError(f"The baseline {label}: {error}") from None
                logging.getLogger("mumimo_train").warning("Leaving out %s. %s", label, error)

    def score(self) -> Scores:
        """The network's scores, without exploration, and in the mode of a stored run."""
        was_training = self._network.training
        self._network.eval()
        scores = self._score(self._evaluators)
        self._network.train(was_training)
        return scores

    def score_baselines(self) -> dict[str, Scores]:
        """Each baseline's scores, by label."""
        return {label: self._score(evaluators) for label, evaluators in self._baselines.items()}

    def _tune_evaluators(self, name: str) -> list[Evaluator]:
        """As in `compare`, a baseline is tuned wherever its stored values do not apply."""
        run, variants = self._run, self._run.variants()
        scored = (run.training.validation_episodes, CURVE_SEED, "validation")
        chosen = tune_for_scoring(run.env, name, variants, None, TUNE_EPISODES, scored)
        return [
            make_evaluator(run.env, Scheme(name, chosen or {}), options) for options in variants
        ]

    def _score(self, evaluators: Sequence[Evaluator]) -> Scores:
        count = self._run.training.validation_episodes
        results = [evaluator.run(count, CURVE_SEED, "validation") for evaluator in evaluators]
        first = results[0]
        episodes = {
            metric: np.mean([result.episodes[metric] for result in results], axis=0)
            for metric in first.episodes
            # A timing would make equal runs differ.
            if metric not in COST_METRICS and all(metric in result.episodes for result in results)
        }
        means = {
            "reward": math.nan,
            "reward_ci95": estimate_mean(episodes["reward"], first.units)[1],
        }
        means |= dict.fromkeys(CURVE_METRICS, math.nan)
        means |= {metric: estimate_mean(values).mean for metric, values in episodes.items()}
        return Scores(means, episodes[first.objective], first.units)
