"""The learners. To add one, subclass `Learner` in a file of its own and list it here."""

from typing import Any

from mumimo_envs.core.components import resolve_component
from mumimo_envs.errors import MumimoError
from mumimo_train.algorithms.learner import Learner

LEARNERS: dict[str, Any] = {
    "ppo": f"{__name__}.actor_critic:PpoLearner",
    "a2c": f"{__name__}.actor_critic:A2cLearner",
    "group": f"{__name__}.group:GroupLearner",
    "es": f"{__name__}.evolution:EvolutionLearner",
    "sac": f"{__name__}.soft_actor_critic:SacLearner",
}


def get_learner_class(algo: Any) -> type[Learner]:
    """Return the class that a name or `module:Class` stands for."""
    learner_class = resolve_component(algo, LEARNERS, "algorithm")
    if not (isinstance(learner_class, type) and issubclass(learner_class, Learner)):
        raise MumimoError(f"The algorithm {algo!r} must be a subclass of mumimo_train.Learner.")
    return learner_class
