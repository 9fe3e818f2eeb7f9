"""REINFORCE with a group baseline: several groups on one state, each judged against their mean."""

from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mumimo_agents.action_layout import make_request_mask
from mumimo_agents.neural.heads.base import GroupHead
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.make import Batch, is_native
from mumimo_envs.core.options import options
from mumimo_envs.errors import MumimoError
from mumimo_train.algorithms.learner import Advance, Round
from mumimo_train.algorithms.policy_gradient import PolicyGradientLearner, PolicyGradientSettings
from mumimo_train.environments import get_fairness_credit
from mumimo_train.settings import Run


@options
class GroupSettings(PolicyGradientSettings):
    """`epochs` may be a fraction."""

    #: How many groups are sampled on each state.
    groups: Annotated[int, Field(ge=2, le=1024)] = 8


class GroupLearner(PolicyGradientLearner):
    """All of a state's groups meet the same channel, so its variance cancels with no critic."""

    settings_type = GroupSettings
    heads = ("pointer", "bernoulli")

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        try:
            for batch in self.batches:
                self._validate_batch(batch)
        except MumimoError as error:
            raise MumimoError(f"--algo group: {error} Use ppo or a2c.") from None
        # The groups of a state share its encoding, but not their decoding.
        update_rows = run.training.batch_size * -(-run.training.groups // 2)
        advice = "Lower train.num_envs, train.batch_size or train.groups."
        self.validate_memory(None, update_rows, advice)

    def reinforce(self, steps_done: int, budget: int, advance: Advance) -> Round:
        """Run the network, then try other groups on the states that it met."""
        loss = partial(self._compute_loss, entropy=self.training.compute_entropy_bonus(steps_done))
        return self.learn_shuffled(loss, steps_done, budget, advance)

    def compute_group_rewards(self, states: Arrays, groups: Array) -> Array:
        """Return the training reward of each of the (rows, groups, users) masks."""
        batch, config = self.batches[0], self.network.task.config
        assert batch.system is not None and batch.system.score_groups is not None
        reward, fairness = batch.system.score_groups(config, states, groups)
        if credit := get_fairness_credit(batch):
            return reward + self.training.shaping * credit(config, states, fairness)
        return reward

    def _compute_loss(self, states: Arrays, columns: Arrays, entropy: float) -> Tensor:
        """−advantage × log-probability, with advantages scaled within each state."""
        head, task = self.network.head_distribution, self.network.task
        assert isinstance(head, GroupHead)
        tokens = self.network.read_tokens(states)
        encoded = self.network.compute_embeddings(tokens)
        with torch.no_grad():
            indices, _ = head.sample_group(encoded, tokens, task, self.training.groups, False)
        groups = make_request_mask(indices.numpy(force=True), task.config.num_users, task.limit)
        rewards = self.compute_group_rewards(states, groups)
        advantage = rewards - rewards.mean(axis=1, keepdims=True)
        # Half the scale is the whole minibatch's, or near ties would be amplified.
        scale = advantage.std(axis=1, keepdims=True) + advantage.std() + 1e-9
        score = head.score_group(encoded, tokens, task, indices)
        weights = encoded.new_tensor(2 * advantage / scale)
        return -(weights * score.log_probability + entropy * score.entropy).mean()

    def _validate_batch(self, batch: Batch) -> None:
        """Groups are scored from the observation, which must therefore decide the reward."""
        if not self.training.respect_limit:
            raise MumimoError("It cannot score groups with train.respect_limit=false.")
        if not is_native(batch):
            raise MumimoError("It cannot score groups under a wrapper.")
        if batch.system.score_groups is None or batch.config.action_choices.ndim > 1:
            raise MumimoError("This system cannot score groups from an observation.")
        nobody = np.zeros((batch.num_envs, 1, batch.config.num_users), dtype=np.bool_)
        batch.system.score_groups(batch.config, batch.reset(seed=0)[0], nobody)
