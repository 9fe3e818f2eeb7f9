"""Choosing an agent's parameters on validation episodes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mumimo_agents import Scheme, find_scheme
from mumimo_agents.tuned import has_stored_values
from mumimo_envs.arrays import Array
from mumimo_envs.core.make import Environment, system_and_config
from mumimo_envs.errors import MumimoError
from mumimo_eval.scoring.rollout import make_evaluator

TUNE_EPISODES = 16
_COARSE, _FINALISTS = 5, 3
#: Automatic tuning cuts episodes to this many steps, unless the best candidates then tie.
_QUICK_STEPS = 600


class _Search:
    """An agent's tunable parameters, and its score at any values of them."""

    def __init__(
        self, env: Environment, agent: Any, conditions: Sequence[Mapping[str, Any]], seed: int
    ) -> None:
        self.env, self.conditions, self.seed = env, conditions, seed
        self.scheme = find_scheme(agent, system_and_config(env, conditions[0])[0])
        self.config = system_and_config(env, self.scheme.env_options(conditions[0]))[1]
        declared = self.scheme.tunable(self.config, conditions[0])
        self.candidates = {name: values for name, values in declared.items() if len(values) > 1}
        self._scores_by_key: dict[str, Array] = {}

    def scores(self, values: Mapping[str, Any], episodes: int) -> Array:
        """(episodes,), averaged over the conditions. Values that the agent refuses score −∞."""
        key = repr((sorted(values.items()), episodes))
        if key not in self._scores_by_key:
            try:
                evaluators = (
                    make_evaluator(self.env, Scheme(self.scheme, values), c)
                    for c in self.conditions
                )
                results = [
                    evaluator.run(episodes, self.seed, "validation") for evaluator in evaluators
                ]
                self._scores_by_key[key] = np.mean(
                    [r.episodes[r.objective] for r in results], axis=0
                )
            except MumimoError:
                if not values:
                    raise
                self._scores_by_key[key] = np.full(episodes, -np.inf)
        return self._scores_by_key[key]

    def best(self, episodes: int, passes: int, fallback: _Search | None = None) -> dict[str, Any]:
        """One parameter at a time, from the defaults. `fallback` decides where the best tie."""
        chosen: dict[str, Any] = {}
        for name, values in [*self.candidates.items()] * passes:
            settings = [chosen | {name: value} for value in values]
            tied = self._find_best_indices(settings, episodes)
            if fallback and len(tied) > 1:
                tied = fallback._find_best_indices(settings, episodes)
            chosen = settings[tied[len(tied) // 2]]  # The middle one is the safest.
        return chosen

    def _find_best_indices(self, settings: list[dict[str, Any]], episodes: int) -> list[int]:
        """Screen on a quarter of the episodes, from a coarse grid to the best one's neighbours.

        The best few then run all the episodes. Returns those with the highest score.
        """
        finalists = list(range(size := len(settings)))

        def score(indices: Iterable[int], count: int) -> dict[int, float]:
            return {i: self.scores(settings[i], count).mean() for i in indices if 0 <= i < size}

        if size > _FINALISTS:
            count, stride = math.ceil(episodes / 4), math.ceil((size - 1) / (_COARSE - 1))
            screened = score([*range(0, size, stride), size - 1], count)
            while stride > 1:
                stride, leader = math.ceil(stride / 2), max(screened, key=screened.__getitem__)
                screened |= score([leader - stride, leader + stride], count)
            finalists = sorted(sorted(screened, key=screened.__getitem__)[-_FINALISTS:])
        final = score(finalists, episodes)
        return [index for index in finalists if not final[index] < max(final.values())]


def tune_for_scoring(
    env: Environment,
    agent: Any,
    conditions: Sequence[Mapping[str, Any]],
    always: bool | None,
    tune_episodes: int,
    scored: tuple[int, int, str],
) -> dict[str, Any] | None:
    """What to change before playing the `scored` (episodes, seed, split). None: no search was run.

    With `always` None, an agent is tuned only where its stored values do not apply, on no more
    episodes than it is scored on. It keeps its defaults unless the gain, on whole episodes,
    exceeds its standard error.
    """
    if always is False:
        return None
    episodes, seed, split = scored
    seed += split == "validation"  # Never choose on the very episodes that are reported.
    search = _Search(env, agent, conditions, seed)
    if always:
        return search.best(tune_episodes, passes=2)
    if not search.candidates or (count := min(tune_episodes, episodes)) < 2:
        return None
    evaluators = [make_evaluator(env, agent, options) for options in conditions]
    native = all(evaluator.native for evaluator in evaluators)
    if native and len(evaluators) == 1 and has_stored_values(search.scheme, search.config):
        return None
    quick = search
    if native and isinstance(env, str) and search.config.horizon > _QUICK_STEPS:
        cuts = (evaluator.config.shortened(_QUICK_STEPS) for evaluator in evaluators)
        shorter = [{**options, **cut} for options, cut in zip(conditions, cuts, strict=True)]
        quick = _Search(env, agent, shorter, seed)
    defaults, chosen = search.scores({}, count), quick.best(count, passes=1, fallback=search)
    gain = search.scores(chosen, count) - defaults
    return chosen if gain.mean() > 0 and gain.mean() > gain.std(ddof=1) / math.sqrt(count) else {}
