"""An LSTM pointer network (Vinyals et al., 2015)."""

from dataclasses import dataclass

from torch import Tensor, nn

from mumimo_agents.neural.decoders.base import Decoder, append_mean, gather_rows
from mumimo_agents.neural.network import SequenceNetwork
from mumimo_agents.neural.policies.sizes import AnyTask, Width, validate_arguments
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens, flatten_tokens


@dataclass
class _State:
    choices: Tensor
    keys: Tensor
    memory: tuple[Tensor, Tensor] | None = None


class LstmDecoder(Decoder):
    """An LSTM reads the picks, and its output points at the next one or at the stop."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.stop = nn.Linear(width, 1)

    def start(self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int) -> _State:
        """The first input is the mean embedding."""
        choices = append_mean(encoded)
        return _State(choices, self.key(choices).transpose(1, 2))

    def extend(self, state: _State, previous: Tensor, allowed: Tensor) -> Tensor:
        """Dot-product pointing, which spares a (picks, users, width) tensor."""
        read, state.memory = self.lstm(
            gather_rows(state.choices, previous).flatten(0, 1), state.memory
        )
        read = read.reshape(len(allowed), -1, read.shape[2])
        stop = nn.functional.pad(self.stop(read), (allowed.shape[3] - 1, 0))
        return (self.query(read) @ state.keys + stop).view(allowed.shape)


class PointerNetwork(SequenceNetwork):
    """An LSTM encodes the users in index order.

    Args:
        task: The sizes of the inputs and the outputs.
        width: The length of each user's embedding.
        sample: Whether the agent samples its group when scored, in place of taking the most
            probable.
    """

    @validate_arguments
    def __init__(self, task: AnyTask, width: Width = 32, sample: bool = False) -> None:
        super().__init__(task)
        self.sample = sample
        self.embed = nn.Sequential(
            nn.Linear(task.features + 2 * task.directions, width),
            nn.SiLU(),
            nn.Linear(width, width),
        )
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.norm = nn.LayerNorm(width)
        self.decoder = LstmDecoder(width)

    def encode(self, tokens: Tokens) -> Tensor:
        """Each user's own embedding, plus what the LSTM has read up to it."""
        embedded = self.embed(flatten_tokens(tokens))
        return self.norm(embedded + self.lstm(embedded)[0])
