"""What the training loop asks of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

from torch import Tensor, nn
from torch.optim import Optimizer

from mumimo_agents.neural.heads import HEADS
from mumimo_agents.neural.network import Network
from mumimo_agents.neural.policies import get_network_class
from mumimo_agents.runs.weights_file import select_tensors
from mumimo_train.settings import Run, Training

#: Called with the count of further environment steps.
Advance = Callable[[int], None]
#: The environment steps that a round took, and its statistics by TensorBoard tag.
Round = tuple[int, dict[str, float]]


class Learner(ABC):
    """Improves `network` one round at a time. The loop validates, logs and saves between rounds.

    A round starts its own episodes, and takes all its randomness from NumPy's and torch's global
    generators, which the loop seeds. A resumed run then needs only the tensors of `state`.

    Args:
        run: The run's environment, policy and settings.
    """

    #: Its fields are the learner's `train.*` settings, kept in `self.training`.
    settings_type: ClassVar[type[Training]] = Training
    #: The only policies that it trains, subclasses included, the default first. Empty: any.
    networks: ClassVar[tuple[str, ...]] = ()
    #: The policy that it trains if none is named, unless `networks` or the system's recipe says.
    default_policy: ClassVar[str] = "mlp"
    #: The action heads that it trains.
    heads: ClassVar[tuple[str, ...]] = HEADS

    network: Network
    optimizer: Optimizer | None = None

    def __init__(self, run: Run) -> None:
        self.run, self.training = run, run.training

    @abstractmethod
    def train_round(self, steps_done: int, budget: int, advance: Advance) -> Round:
        """Train for one round, or for about `budget` steps if that is less.

        Args:
            steps_done: Environment steps before this round.
            budget: Environment steps that are left.
            advance: Call it with each count of further steps, to move the progress bar.
        """

    @classmethod
    def find_obstacle(cls, network_class: type[Network], head: str | None) -> str | None:
        """Return why this learner cannot train that network and head, if there is one.

        Args:
            network_class: The policy's class.
            head: The action head's name.
        """
        if cls.networks and not issubclass(network_class, (*map(get_network_class, cls.networks),)):
            return f"it trains only {' and '.join(cls.networks)}"
        if head not in cls.heads:
            return f"it needs policy.head={' or '.join(cls.heads)}, not {head}"
        return None

    def parts(self) -> dict[str, nn.Module | Optimizer]:
        """What a checkpoint holds, by the prefix of its tensors' names."""
        return {"network": self.network} | ({"optimizer": self.optimizer} if self.optimizer else {})

    def state(self) -> dict[str, Tensor]:
        """The tensors to checkpoint."""
        tensors: dict[str, Tensor] = {}
        for name, component in self.parts().items():
            if isinstance(component, nn.Module):
                tensors |= component.state_dict(prefix=f"{name}.")
            else:
                for index, moments in component.state_dict()["state"].items():
                    tensors |= {f"{name}.{index}.{key}": value for key, value in moments.items()}
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Load what `state` returned.

        Args:
            tensors: By the names that `state` gave them.
        """
        for name, component in self.parts().items():
            selected = select_tensors(tensors, f"{name}.")
            if isinstance(component, nn.Module):
                component.load_state_dict(selected)
                continue
            state = component.state_dict()
            for key, value in selected.items():
                index, moment = key.split(".")
                state["state"].setdefault(int(index), {})[moment] = value
            component.load_state_dict(state)
