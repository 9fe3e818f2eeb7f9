"""The Conformer scheduler (section III-C of its paper)."""

import torch
from torch import Tensor, nn

from mumimo_agents.neural.blocks import ConformerBlock
from mumimo_agents.neural.decoders.attention import AttentionDecoder
from mumimo_agents.neural.network import SequenceNetwork
from mumimo_agents.neural.policies.sizes import AnyTask, Few, Logit, Width, validate_arguments
from mumimo_agents.neural.tokens import Tokens


class Conformer(SequenceNetwork):
    """Real and imaginary parts go through Conformer blocks of their own, and are then merged.

    Each part is joined to the features, and passes through a linear layer and its blocks. A block
    is half a feed-forward layer, self-attention among the users, a convolution, and another half
    feed-forward layer. An embedding of the features alone is added to the merged result. The
    decoder is an `AttentionDecoder`.

    Args:
        task: The sizes of the inputs and the outputs.
        width: The length of each user's embedding.
        heads: Attention heads, which must divide `width`.
        layers: Conformer blocks.
        decoder_layers: The decoder's attention layers.
        stop_bias: Added to the logit of the stop. Below 0, an untrained network fills its group.
        sample: Whether the agent samples its group when scored, in place of taking the most
            probable.
        candidate_rates: Whether the decoder gets each candidate's rate and cost, which the paper's
            network lacks.
    """

    @validate_arguments
    def __init__(
        self,
        task: AnyTask,
        width: Width = 32,
        heads: Few = 2,
        layers: Few = 1,
        decoder_layers: Few = 2,
        stop_bias: Logit = 0.0,
        sample: bool = False,
        candidate_rates: bool = False,
    ) -> None:
        super().__init__(task)
        self.sample, self.needs_channel = sample, candidate_rates
        self.real, self.imaginary = (
            nn.Sequential(
                nn.Linear(task.directions + task.features, width),
                *(ConformerBlock(width, heads) for _ in range(layers)),
            )
            for _ in range(2)
        )
        self.merge = nn.Linear(2 * width, width)  # A 1×1 convolution over the two parts' channels.
        self.embed_rates = nn.Sequential(
            nn.Linear(task.features, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.decoder = AttentionDecoder(width, heads, decoder_layers, stop_bias, candidate_rates)

    def encode(self, tokens: Tokens) -> Tensor:
        """The merged channel embedding, plus that of the average rates and gains."""
        real = self.real(torch.cat([tokens.direction.real, tokens.features], dim=2))
        imaginary = self.imaginary(torch.cat([tokens.direction.imag, tokens.features], dim=2))
        return self.merge(torch.cat([real, imaginary], dim=2)) + self.embed_rates(tokens.features)
