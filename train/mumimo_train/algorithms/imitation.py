"""Behaviour cloning: learning to repeat a teacher's groups, as a warm start."""

import numpy as np
import torch
from torch import Tensor

from mumimo_agents import Agent
from mumimo_agents.neural import Network
from mumimo_envs.arrays import Arrays
from mumimo_envs.errors import MumimoError
from mumimo_eval.scoring.rollout import Evaluator, make_evaluator
from mumimo_train.settings import Run


def make_teacher(run: Run) -> Agent:
    """Return the agent that `train.teacher` names, if it fits every variant of the run."""
    try:
        teacher = make_evaluator(run.env, run.training.teacher, run.variants()[0]).agent
        for variant in run.variants():  # It acts under the run's options, not its scheme's.
            Evaluator(run.env, teacher, variant)
    except MumimoError as error:
        raise MumimoError(f"The teacher {run.training.teacher}: {error}") from None
    return teacher


def compute_imitation_loss(network: Network, inputs: Arrays, columns: Arrays) -> Tensor:
    """Return the negative log-likelihood of the teacher's actions, less any refused requests."""
    scheduled, config = columns["scheduled"], network.task.config
    table = columns["action"].reshape(*scheduled.shape, -1).astype(np.int16)
    is_request = config.action_choices.reshape(config.num_users, -1) == 2
    granted = table * (scheduled[..., None] | (~is_request & is_request.any()))
    # A group has no order, so its users are taught in a random one.
    choices = network.task.layout.to_choices(granted, torch.rand(scheduled.shape).numpy())
    tokens = network.read_tokens(inputs)
    score = network.score_choices(tokens, torch.as_tensor(choices, device=tokens.eligible.device))
    return -score.log_probability.mean()
