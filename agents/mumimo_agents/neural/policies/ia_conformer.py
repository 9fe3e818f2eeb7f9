"""An interference-aware Conformer."""

import torch
from torch import Tensor, nn

from mumimo_agents.neural.blocks import ConformerBlock
from mumimo_agents.neural.decoders.rate import RateDecoder
from mumimo_agents.neural.heads.base import Head
from mumimo_agents.neural.heads.levels import LevelHead
from mumimo_agents.neural.heads.pointer import PointerHead
from mumimo_agents.neural.network import SequenceNetwork
from mumimo_agents.neural.policies.sizes import AnyTask, Few, Width, validate_arguments
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens
from mumimo_envs.core.options import Count
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.group_search import search_greedy_groups


class InterferenceAwareConformer(SequenceNetwork):
    """Sees only what a user's phase and index cannot change, so it fits any array or user count.

    It needs a channel estimate. Each attention head adds a learned mix of two users' channel
    correlation, and of the gap between their log gains, to its scores. The decoder is a greedy
    search with learned terms. With n users picked, let ownₖ be the rate that candidate k would get,
    and costᵢₖ the rate that the earlier pick i would lose::

        logitₖ = τₙ·((wₖ + aₙ)·ownₖ − bₙ·Σᵢ wᵢ·costᵢₖ + uₖ·vₙ)
        logit of the stop = τₙ·sₙ

    `GrowingGroups.candidate_rates` gives both rates, without a gradient.
    The users' weights w, which have mean 1, and their bonuses u come from the embeddings. One
    hidden layer on the mean embedding and n gives a, b, v, s and the bounded sharpness τ. The last
    layers start at 0, so training starts from the greedy search for the highest sum rate.

    Args:
        task: The sizes of the inputs and the outputs.
        width: The length of each user's embedding.
        heads: Attention heads, which must divide `width`.
        layers: Conformer blocks.
        rank: The length of u and v.
        starts: Above 1, the agent gives w to the shared search, with this many starts and with
            swaps.
    """

    needs_channel = True
    decoder: RateDecoder

    @validate_arguments
    def __init__(
        self,
        task: AnyTask,
        width: Width = 32,
        heads: Few = 2,
        layers: Few = 1,
        rank: Width = 8,
        starts: Count = 1,
    ) -> None:
        super().__init__(task)
        self.starts = starts
        self.embed = nn.Sequential(
            nn.Linear(task.features + 3, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.bias = nn.Parameter(torch.randn(heads, 2))
        self.blocks = nn.ModuleList(ConformerBlock(width, heads) for _ in range(layers))
        self.decoder = RateDecoder(width, rank)

    def encode(self, tokens: Tokens) -> Tensor:
        """Attention is steered by each pair's correlation and by how far apart their gains are."""
        assert tokens.channel is not None
        norm = torch.linalg.vector_norm(torch.view_as_real(tokens.channel), dim=(2, 3))
        unit = tokens.channel / (norm[..., None] + 1e-20)
        overlap = unit @ unit.mH
        others = 1 - torch.eye(norm.shape[1], device=norm.device)
        correlation = (overlap.real**2 + overlap.imag**2) * others
        level = torch.log1p(norm**2)
        gap = (level[:, :, None] - level[:, None]).abs()
        crowding = [
            torch.log(correlation.mean(dim=2) * unit.shape[2] + 0.1),
            2 * correlation.amax(dim=2) - 1,
            4 * (1 - gap / 2).relu().mean(dim=2) - 1,  # The share of users with a similar gain.
        ]
        x = self.embed(torch.cat([tokens.features, torch.stack(crowding, dim=2)], dim=2))
        pairs = torch.stack([4 * correlation, gap / 2], dim=1)
        bias = (self.bias @ pairs.flatten(2)).unflatten(2, gap.shape[1:])
        for block in self.blocks:
            x = block(x, bias)
        return x

    def make_head(self) -> Head:
        """With several `starts`, the pointer head decides by the shared search."""
        if self.starts > 1 and self.task.head == "pointer":
            return _MultiStartHead(self.decoder, self.level_head, self.starts)
        if self.starts > 1 and self.task.head == "bernoulli":
            raise MumimoError("policy.starts needs policy.head=pointer or search.")
        return super().make_head()

    def floats_per_group(self) -> int:
        """Each pair of users has a correlation, a gap, a bias for each head and a rate's terms."""
        return super().floats_per_group() + (12 + len(self.bias)) * self.task.config.num_users**2


class _MultiStartHead(PointerHead):
    decoder: RateDecoder

    def __init__(self, decoder: RateDecoder, level_head: LevelHead | None, starts: int) -> None:
        super().__init__(decoder, level_head)
        self._starts = starts

    def sample_group(
        self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """Sample from the decoder or, if `greedy`, search with its weights, with probability 1."""
        if not greedy:
            return super().sample_group(encoded, tokens, task, sample_count, greedy)
        assert tokens.channel is not None
        weights = self.decoder.compute_user_weights(encoded) * tokens.eligible
        groups = search_greedy_groups(
            tokens.channel.numpy(force=True),
            weights.numpy(force=True),
            task.tokenizer.beamformer(task.config),
            task.limit,
            self._starts,
            swaps=True,
        )
        users = weights.shape[1]
        indices = torch.where(torch.as_tensor(groups), torch.arange(users), users).sort().values
        indices = indices.to(weights.device)[:, None].expand(-1, sample_count, -1)
        return indices, weights.new_zeros(len(indices), sample_count)
