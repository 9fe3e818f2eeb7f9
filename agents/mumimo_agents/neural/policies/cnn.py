"""A convolutional scheduler."""

from torch import Tensor, nn

from mumimo_agents.neural.network import ScoringNetwork
from mumimo_agents.neural.policies.sizes import AnyTask, Few, Width, validate_arguments
from mumimo_agents.neural.tokens import Tokens, flatten_tokens


class Cnn(ScoringNetwork):
    """Convolutions along the users, with the tokens as channels, give each user's score.

    Args:
        task: The sizes of the inputs and the outputs.
        width: Channels of each convolution.
        layers: Convolutions.
        kernel: Users that a convolution spans.
        sample: Whether the agent samples its group when scored, in place of taking the most
            probable.
    """

    @validate_arguments
    def __init__(
        self,
        task: AnyTask,
        width: Width = 32,
        layers: Few = 2,
        kernel: Few = 3,
        sample: bool = False,
    ) -> None:
        super().__init__(task)
        self.sample = sample
        inputs = task.features + 2 * task.directions
        self.layers = nn.Sequential(nn.Conv1d(inputs, width, 1), nn.SiLU())
        for _ in range(layers):
            self.layers.extend([nn.Conv1d(width, width, kernel, padding="same"), nn.SiLU()])
        self.layers.append(nn.Conv1d(width, 1, 1))

    def scores(self, tokens: Tokens) -> Tensor:
        """Offset so that an untrained network asks for a group that the array can serve."""
        return self.layers(flatten_tokens(tokens).transpose(1, 2))[:, 0] + self.starting_score()
