"""A policy network, which is features + encoder + action head, and the bases for an encoder."""

from abc import ABCMeta, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from mumimo_agents.agent import Agent
from mumimo_agents.neural.agent import NetworkAgent, make_nan_error
from mumimo_agents.neural.complexity import count_flops
from mumimo_agents.neural.decoders.base import Decoder
from mumimo_agents.neural.features import FEATURE_SETS, make_example_tokens, make_tokens
from mumimo_agents.neural.heads import HEADS
from mumimo_agents.neural.heads.base import Head, OutputLayer, Score
from mumimo_agents.neural.heads.bernoulli import BernoulliHead, compute_initial_logit
from mumimo_agents.neural.heads.levels import LevelHead
from mumimo_agents.neural.heads.pointer import PointerHead
from mumimo_agents.neural.heads.search import SearchHead
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens
from mumimo_envs.arrays import Array
from mumimo_envs.errors import MumimoError, make_unknown_name_error

_RESERVED_NAMES = {
    *("choose", "compute_embeddings", "compute_outputs", "make_head", "measure_width", "use_task"),
    *("head_distribution", "head_parameters"),
}


class _NetworkType(ABCMeta):
    """Resolves the task before a constructor reads its sizes, and adds the head afterwards."""

    def __call__(cls: Any, task: Task, *arguments: Any, **options: Any) -> Any:
        network = super().__call__(cls.resolve_task(task), *arguments, **options)
        if not hasattr(network, "task"):
            raise MumimoError(f"{cls.__name__}.__init__ must call super().__init__(task).")
        user_classes = (each for each in cls.__mro__ if not each.__module__.startswith(__package__))
        for name in _RESERVED_NAMES & {*network._modules}.union(*map(vars, user_classes)):
            raise MumimoError(f"{cls.__name__}.{name} hides a member of its base class. Rename it.")
        network.head_distribution = network.make_head()
        network.head_parameters = network.head_distribution.layers
        return network


class Network(nn.Module, metaclass=_NetworkType):
    """Built as `Class(task, **policy_options)`. A subclass is the encoder, and holds its layers.

    Subclass `NodeNetwork`, `ScoringNetwork` or `SequenceNetwork`.

    Args:
        task: The sizes of the inputs and the outputs.
    """

    #: `policy.features`, `policy.head` and `--algo`, where the user names none.
    default_features: ClassVar[str] = "tokens"
    default_head: ClassVar[str] = "pointer"
    default_algorithm: ClassVar[str] = "ppo"
    #: Whether the encoder reads `Tokens.channel`.
    needs_channel: bool = False
    #: True: its agent samples groups as in training, where it would take the most probable.
    sample: bool = False
    head_distribution: Head

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, levels = task, () if task.head == "search" else task.layout.levels
        self.level_head = LevelHead(task.features, levels) if levels else None

    @classmethod
    def resolve_task(cls, task: Task) -> Task:
        """Return `task` with this class's defaults filled in, or refuse it."""
        feature_set = cls.default_features if task.feature_set is None else task.feature_set
        head = cls.default_head if task.head is None else task.head
        if feature_set not in FEATURE_SETS:
            raise make_unknown_name_error("policy.features", feature_set, FEATURE_SETS)
        if head not in HEADS:
            raise make_unknown_name_error("policy.head", head, HEADS)
        is_plain = (feature_set, head) == ("graph", "search") and issubclass(cls, NodeNetwork)
        return replace(task, feature_set=feature_set, head=head, row_per_episode=is_plain)

    @abstractmethod
    def compute_embeddings(self, tokens: Tokens) -> Tensor:
        """Return (rows, users, width) embeddings.

        Args:
            tokens: The encoder's input, as `read_tokens` returns it.
        """

    def make_head(self) -> Head:
        """Build the head that `task.head` names, for this encoder's width."""
        task, width = self.task, self.measure_width()
        if task.head == "search":
            if self.sample:
                raise MumimoError("policy.sample=true needs policy.head=pointer or bernoulli.")
            return SearchHead(width, task)
        if task.head == "bernoulli":
            return BernoulliHead(OutputLayer(width, task.features, 1), self.level_head)
        return PointerHead.with_default_decoder(width, task, self.level_head)

    @torch.no_grad()
    def measure_width(self) -> int:
        """Run the encoder on example tokens, to get its width and check that it can be trained."""
        rows, name = self.task.rows_per_episode, type(self).__name__
        tokens = make_example_tokens(self.task, episodes=2)
        encoded = self.compute_embeddings(tokens)
        if not isinstance(encoded, Tensor) or encoded.shape[:-1] != tokens.eligible.shape:
            raise MumimoError(
                f"{name} must return a tensor of shape (batch, nodes, outputs), which here is "
                f"{(*tokens.eligible.shape, self.task.outputs)}, not "
                f"{tuple(encoded.shape) if isinstance(encoded, Tensor) else type(encoded)}."
            )
        changed = tokens._replace(features=torch.cat([tokens.features[:rows]] * 2))
        if not torch.allclose(
            encoded[:rows], self.compute_embeddings(changed)[:rows], 1e-3, 1e-4, True
        ):
            raise MumimoError(
                f"{name} is random, or its output for one episode depends on the others in the "
                "batch. Set dropout=0.0 and batch_first=True, and use no batch normalisation."
            )
        return encoded.shape[2]

    @contextmanager
    def use_task(self, task: Task) -> Iterator[None]:
        """Run the network on another task, such as another user count, within a `with` block.

        Args:
            task: The sizes of the inputs and the outputs.
        """
        previous, self.task = self.task, task
        try:
            yield
        finally:
            self.task = previous

    def read_tokens(self, inputs: Mapping[str, Any]) -> Tokens:
        """Convert a batch of numeric observations, arrays or tensors, on the network's device.

        Args:
            inputs: What `NetworkAgent.read_inputs` returns for a batch.
        """
        device = next(self.parameters()).device
        tensors = {key: torch.as_tensor(value, device=device) for key, value in inputs.items()}
        tokens = make_tokens(self.task, tensors)
        if self.needs_channel and tokens.channel is None:
            raise MumimoError(
                "This policy needs a channel estimate in the observation. Where the environment "
                "has beam trainers, set beam_training=survey."
            )
        return tokens

    def sample_choices(self, tokens: Tokens, greedy: bool = False) -> tuple[Tensor, Tensor]:
        """Return each episode's sampled or most probable choices, and their log-probabilities.

        Args:
            tokens: The encoder's input, as `read_tokens` returns it.
            greedy: Whether to take the most probable choices.
        """
        return self.head_distribution.sample(
            self.compute_embeddings(tokens), tokens, self.task, greedy
        )

    def score_choices(self, tokens: Tokens, choices: Tensor) -> Score:
        """Score each episode's choices, with gradients.

        Args:
            tokens: The encoder's input, as `read_tokens` returns it.
            choices: As `sample_choices` returns them.
        """
        return self.head_distribution.score(
            self.compute_embeddings(tokens), tokens, self.task, choices
        )

    def compute_outputs(self, tokens: Tokens) -> Tensor:
        """Return the search head's (episodes, outputs, nodes) choices without noise.

        Args:
            tokens: The encoder's input, as `read_tokens` returns it.
        """
        assert isinstance(self.head_distribution, SearchHead)
        return self.head_distribution.compute_mean(
            self.compute_embeddings(tokens), tokens, self.task
        )

    @torch.inference_mode()
    def choose(self, inputs: Mapping[str, Any], uniform_samples: Array | None = None) -> Array:
        """Return the most probable choices for a batch of observations.

        With (episodes, resources, users) `uniform_samples`, the groups are drawn by those instead.

        Args:
            inputs: What `NetworkAgent.read_inputs` returns for a batch.
            uniform_samples: Numbers in [0, 1) that decide a sampled group.
        """
        tokens = self.read_tokens(inputs)
        if self.task.head == "search":
            return self.compute_outputs(tokens).numpy(force=True)
        if uniform_samples is not None:
            samples = tokens.features.new_tensor(uniform_samples).flatten(0, 1)
            tokens = tokens._replace(uniform_samples=samples)
        encoded = self.compute_embeddings(tokens)
        if encoded.isnan().any():  # The head would select a group all the same.
            raise make_nan_error(self)
        return self.head_distribution.sample(encoded, tokens, self.task, True)[0].numpy(force=True)

    def agent(self) -> Agent:
        """Return an agent that acts with the current weights, without exploration."""
        return NetworkAgent(self)

    def measure_complexity(self, inputs: Mapping[str, Any]) -> dict[str, float]:
        """Count the parameters, and the FLOPs of the encoder and the head on these inputs.

        Args:
            inputs: What `NetworkAgent.read_inputs` returns for a batch.
        """
        tokens = self.read_tokens(inputs)
        flops = count_flops(lambda: self.sample_choices(tokens, greedy=True))
        return {"parameters": sum(weight.numel() for weight in self.parameters()), "flops": flops}

    def floats_per_group(self) -> int:
        """Return the most numbers that a decision holds at once for one row of tokens.

        This allows for a few layers as wide as the widest, and for attention among the nodes.
        """
        width = max((len(weights) for weights in self.parameters() if weights.ndim), default=1)
        # torch's own layers call it num_heads. A `forward` may also attend with no such layer.
        heads = max(getattr(m, "num_heads", isinstance(m, NodeNetwork)) for m in self.modules())
        return self.task.nodes * (8 * width + 4 * heads * self.task.nodes)

    def bytes_per_row(self) -> int:
        """Return an upper estimate of the memory that one episode's decision needs."""
        task = self.task
        tokens = 3 * task.features + 6 * task.directions + 4 * task.config.num_antennas
        graph_bytes = task.make_graph().memory_bytes(task.config, 1) if task.uses_graph else 0
        floats = task.nodes * tokens + self.floats_per_group()
        return 4 * task.rows_per_episode * floats + graph_bytes


class NodeNetwork(Network):
    """An encoder on the system's graph, with the search head. A subclass writes `forward`."""

    default_features = "graph"
    default_head = "search"

    @abstractmethod
    def forward(self, features: Tensor, edges: Tensor, active: Tensor) -> Tensor:
        """Return (batch, nodes, `task.outputs`) embeddings. Any other length works too.

        Args:
            features: (batch, nodes, `task.features`), centred and of about unit size.
            edges: (batch, nodes, nodes). [b, i, j] is the weight of node j in the neighbourhood of
                node i, so `edges @ x` aggregates. It is all 0 if the system has no edges.
            active: (batch, nodes) mask of the nodes that can be served. Where none can be, all are
                marked, so that a masked mean or softmax is always defined.
        """

    def compute_embeddings(self, tokens: Tokens) -> Tensor:
        """Call `forward`."""
        features, edges, active = tokens.features, tokens.edges, tokens.eligible
        if edges is None:
            edges = features.new_zeros(*active.shape, active.shape[1])
        return self(features, edges, active | ~active.any(dim=1, keepdim=True))

    def train(self, mode: bool = True) -> Self:
        """Stay in training mode: in the other, torch's attention layers run different code."""
        return super().train(True)


class ScoringNetwork(Network):
    """An encoder that gives each user one logit for the Bernoulli head."""

    default_head = "bernoulli"

    @abstractmethod
    def scores(self, tokens: Tokens) -> Tensor:
        """Return (rows, users) logits.

        Args:
            tokens: The encoder's input, as `read_tokens` returns it.
        """

    def starting_score(self) -> float:
        """Return the logit at which three quarters of the user limit is requested, on average."""
        return compute_initial_logit(self.task)

    def compute_embeddings(self, tokens: Tokens) -> Tensor:
        """Return the scores as embeddings of length 1."""
        return self.scores(tokens)[..., None]

    def make_head(self) -> Head:
        """The Bernoulli head takes the scores as they are."""
        if self.task.head == "bernoulli":
            return BernoulliHead(None, self.level_head)
        return super().make_head()


class SequenceNetwork(Network):
    """An encoder with its own decoder. A subclass writes `encode` and sets `self.decoder`."""

    decoder: Decoder

    @abstractmethod
    def encode(self, tokens: Tokens) -> Tensor:
        """Return (rows, users, width) embeddings.

        Args:
            tokens: The encoder's input, as `read_tokens` returns it.
        """

    def compute_embeddings(self, tokens: Tokens) -> Tensor:
        """Call `encode`."""
        return self.encode(tokens)

    def make_head(self) -> Head:
        """Only the pointer head uses the decoder, so the others drop its weights."""
        if self.task.head == "pointer":
            return PointerHead(self.decoder, self.level_head)
        self._modules.pop("decoder", None)
        return super().make_head()
