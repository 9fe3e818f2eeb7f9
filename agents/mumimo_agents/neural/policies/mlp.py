"""SB3's default network, which is also the paper's MLP baseline."""

import math
from functools import partial

from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import create_mlp
from torch import Tensor, nn

from mumimo_agents.neural.network import ScoringNetwork
from mumimo_agents.neural.policies.sizes import AnyTask, Few, Width, validate_arguments
from mumimo_agents.neural.tokens import Tokens, flatten_tokens


class Mlp(ScoringNetwork):
    """Tanh layers on all users' tokens at once, so its weights fit one user count only.

    Args:
        task: The sizes of the inputs and the outputs.
        width: Units in each.
        layers: Hidden layers.
        directions: Whether it also reads the channels' directions, which do not help on Rayleigh.
        sample: Whether the agent samples its group when scored, in place of taking the most
            probable.
    """

    @validate_arguments
    def __init__(
        self,
        task: AnyTask,
        width: Width = 64,
        layers: Few = 2,
        directions: bool = False,
        sample: bool = False,
    ) -> None:
        super().__init__(task)
        self.sample = sample
        self.directions, users = directions, task.config.num_users
        inputs = users * (task.features + 2 * task.directions * directions)
        self.layers = nn.Sequential(*create_mlp(inputs, users, [width] * layers, nn.Tanh))
        self.layers.apply(partial(BasePolicy.init_weights, gain=math.sqrt(2)))
        BasePolicy.init_weights(self.layers[-1], gain=0.01)

    def floats_per_group(self) -> int:
        """Its layers serve all users at once."""
        return 4 * sum(len(weights) for weights in self.parameters())

    def scores(self, tokens: Tokens) -> Tensor:
        """Offset so that an untrained network asks for a group that the array can serve."""
        inputs = flatten_tokens(tokens) if self.directions else tokens.features
        return self.layers(inputs.flatten(1)) + self.starting_score()
