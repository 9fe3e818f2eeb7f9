"""Episode names, and the random streams that follow from them."""

import ctypes
import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import run_over_rows
from mumimo_envs.core import draws
from mumimo_envs.errors import MumimoError, make_unknown_name_error

SPLITS = ("train", "validation", "test")
_NO_SCALE = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class Episode:
    """An episode's name. It fixes the channels, at any batch size and in any process."""

    seed: int
    split: str = "train"
    index: int = 0

    def __post_init__(self) -> None:
        if self.split not in SPLITS:
            raise make_unknown_name_error("split", self.split, SPLITS)
        for name, value in (("seed", self.seed), ("episode index", self.index)):
            if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0:
                raise MumimoError(f"The {name} must be a whole number from 0 up, not {value!r}.")

    def next(self) -> Episode:
        """The episode that follows when an environment is reset without a seed."""
        return Episode(self.seed, self.split, self.index + 1)

    def generator(self, purpose: str) -> np.random.Generator:
        """This episode's stream for one purpose. Hashing keeps the name from whoever holds it."""
        name = f"{self.seed}/{self.split}/{self.index}/{purpose}".encode()
        return np.random.Generator(np.random.SFC64(int.from_bytes(hashlib.sha256(name).digest())))


@dataclass(frozen=True)
class CellEpisode(Episode):
    """One cell's part of a network's episode, with streams of its own."""

    cell: int = 0

    def generator(self, purpose: str) -> np.random.Generator:
        """This cell's stream for one purpose."""
        return super().generator(f"cell {self.cell}/{purpose}")


class Streams:
    """One NumPy generator for each row of a batch, so that no row depends on the others.

    Args:
        generators: One for each row.
        split: The episodes' split: `train`, `validation` or `test`.
    """

    def __init__(self, generators: Sequence[np.random.Generator], split: str) -> None:
        self.generators = tuple(generators)
        self.rows = len(self.generators)
        self.split = split

    @classmethod
    def of(cls, episodes: Sequence[Episode], purpose: str) -> Self:
        """The streams that `episodes` use for one purpose, such as "channel" or "noise".

        Args:
            episodes: One name for each row.
            purpose: Any text. Different purposes give independent numbers.
        """
        if len({episode.split for episode in episodes}) != 1:
            raise MumimoError("The episodes of one batch must come from one split.")
        return cls([episode.generator(purpose) for episode in episodes], episodes[0].split)

    def spawn(self) -> Streams:
        """New streams, independent of these and of all spawned before."""
        return Streams([generator.spawn(1)[0] for generator in self.generators], self.split)

    def each(self, draw: Callable[[np.random.Generator], Any]) -> Array:
        """`draw(generator)` for each row, stacked along a new first axis."""
        return np.array([draw(generator) for generator in self.generators])

    def uniform(self, *shape: int, where: Array | None = None) -> Array:
        """U[0, 1) values of shape `(rows, *shape)`. With the mask `where`, only those rows draw.

        Args:
            *shape: The shape of one row's values.
            where: (rows,) mask.
        """
        function, states = self.addresses
        states = states if where is None else states[where]
        out = np.empty((len(states), math.prod(shape)))
        run_over_rows(draws.fill_uniform, len(states), 1.5e-3 * out.size, function, states, out)
        return out.reshape(len(states), *shape)

    def complex_normal(self, *shape: int, scale: Array | None = None) -> Array:
        """CN(0, 1) values of shape `(rows, *shape)`, complex64.

        `scale`, of shape `(rows, *shape[:-1])`, multiplies each vector along the last axis.

        Args:
            *shape: The shape of one row's values.
            scale: Amplitudes. None: 1.
        """
        factors = _NO_SCALE
        if scale is not None:
            factors = np.ascontiguousarray(scale, dtype=np.float32).reshape(self.rows, -1)
        function, states = self.addresses
        out = np.empty((self.rows, math.prod(shape)), np.complex64)
        cost = 2e-3 * out.size
        run_over_rows(draws.fill_complex_normal, self.rows, cost, function, states, factors, out)
        return out.reshape(self.rows, *shape)

    @cached_property
    def addresses(self) -> tuple[int, Array]:
        """NumPy's `next_uint64` and each generator's state, for kernels that draw a whole batch."""
        interfaces = [generator.bit_generator.ctypes for generator in self.generators]
        functions = {ctypes.cast(i.next_uint64, ctypes.c_void_p).value or 0 for i in interfaces}
        if len(functions) != 1:
            raise MumimoError("All rows of a Streams must use the same kind of bit generator.")
        return functions.pop(), np.array([i.state_address for i in interfaces], dtype=np.intp)

    def __getstate__(self) -> dict[str, Any]:
        """Addresses mean nothing in a copy, which looks up its own."""
        return {key: value for key, value in vars(self).items() if key != "addresses"}
