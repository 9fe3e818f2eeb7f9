"""What one step achieved, which is all that a reward function sees."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mumimo_envs.arrays import Array, Arrays


class Outcome(NamedTuple):
    """One step of a batch. Rates are in bit/s/Hz, after overhead."""

    step: int  #: Steps so far, this one included.
    scheduled: Array  #: (rows, users) mask of who was served.
    rates: Array  #: (rows, users)
    total_rates: Array  #: (rows, users): `rates` summed over the episode, this step included.
    sum_rate: Array  #: (rows,)
    fairness: Array  #: (rows,): Jain's index of `total_rates`.
    violation: Array  #: (rows,) mask: more users were asked for than the limit.
    violations: Array  #: (rows,): violations so far, this step included.
    info: Arrays  #: The system's own `info` keys.


#: `reward(config, outcome)` returns one number for each row.
Reward = Callable[[Any, Outcome], Array]
