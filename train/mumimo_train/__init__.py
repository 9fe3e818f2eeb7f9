"""Training schedulers: the learners, their shared loop, and glue for Stable-Baselines3."""

from mumimo_train.algorithms.learner import Learner
from mumimo_train.sb3.policy import SchedulingPolicy
from mumimo_train.sb3.vec_env import make_vec_env
from mumimo_train.sb3.wrappers import OrderedPicks, TrainingReward
from mumimo_train.settings import Training
from mumimo_train.training import train

__all__ = [
    "Learner",
    "OrderedPicks",
    "SchedulingPolicy",
    "Training",
    "TrainingReward",
    "make_vec_env",
    "train",
]
