"""The rewards that have a name."""

from mumimo_envs.arrays import Array
from mumimo_envs.core.outcome import Outcome, Reward
from mumimo_envs.traffic.config import TrafficConfig


def timely_throughput(config: TrafficConfig, outcome: Outcome) -> Array:
    """The size of the packets done in this slot, in bit/s/Hz."""
    return outcome.info["timely_bits"].sum(axis=1) / config.slot_hertz_seconds


def losses(config: TrafficConfig, outcome: Outcome) -> Array:
    """Minus the size of the packets lost in this slot, in bit/s/Hz.

    It ranks schedulers as `timely_throughput` does, without the noise of the arrivals.
    """
    return outcome.info["lost_bits"].sum(axis=1) / -config.slot_hertz_seconds


def waiting(config: TrafficConfig, outcome: Outcome) -> Array:
    """Minus the number of packets that are open after this slot."""
    return -outcome.info["open_packets"]


REWARDS: dict[str, Reward] = {"timely": timely_throughput, "losses": losses, "waiting": waiting}
