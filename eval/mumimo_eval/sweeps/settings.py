"""What a sweep is. The fields are the keys of a sweep file."""

import re
from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mumimo_envs.core.json_data import as_json, serialize_fields
from mumimo_envs.core.make import Environment, resolve_env_id
from mumimo_envs.core.options import Count, Natural, options
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.overrides import TRAINING_OWNERS, as_list, get_owner
from mumimo_eval.scoring.labels import mask_combining_marks
from mumimo_eval.scoring.rollout import check_episodes
from mumimo_eval.scoring.scores import USER_RATE
from mumimo_eval.scoring.tuning import TUNE_EPISODES


def _as_agents(value: Any) -> Any:
    """A dict by label becomes (label, agent) pairs."""
    return list(value.items()) if isinstance(value, Mapping) else as_list(value)


def _matches(where: Mapping[str, list[Any]], at: Mapping[str, Any]) -> bool:
    return all(as_json(at[axis]) in as_json(where[axis]) for axis in where if axis in at)


Names = Annotated[tuple[str, ...], BeforeValidator(as_list), Field(min_length=1)]
Agents = Annotated[tuple[Any, ...], BeforeValidator(_as_agents), Field(min_length=1)]
Inches = Annotated[float, Field(ge=2, le=30)]
Values = Annotated[list[Any], BeforeValidator(as_list)]


@options
class Figure:
    """One figure. Each combination of the grid's other options gets a panel."""

    #: The file's name, without an ending.
    name: str
    #: `means` against `x`, `bars` by agent, a `cdf`, the reward by `steps` of an
    #: episode, or the validation scores during `training`.
    kind: Literal["means", "bars", "cdf", "steps", "training"] = "means"
    #: By default the reward, and for a `cdf` each user's mean rate. A `cdf` also takes the
    #: system's trace columns and histograms.
    metrics: Names = ()
    #: A key of the grid. None: the first that `where` leaves free.
    x: str | None = None
    #: Draw only these values of the grid's keys.
    where: dict[str, Values] = field(default_factory=dict)
    #: Draw only the agents with these labels.
    agents: Names | None = None
    #: The heading.
    title: str = ""
    #: None: the sweep's.
    width: Inches | None = None
    #: Whether it has a title and a caption. None: as the sweep says.
    caption: bool | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w +-]{0,59}", mask_combining_marks(self.name)):
            rule = "use up to 60 letters, digits, spaces, _ + and -"
            raise MumimoError(f"A figure's name becomes a file's: {rule}, not {self.name!r}.")
        default = USER_RATE if self.kind == "cdf" else "reward"
        object.__setattr__(self, "metrics", self.metrics or (default,))
        if self.kind == "steps" and self.metrics != ("reward",):
            raise MumimoError(f"kind='steps' draws the reward only, not metrics={self.metrics}.")
        if self.kind != "means" and self.x is not None:
            raise MumimoError(f"x={self.x!r} applies to kind='means' only, not {self.kind!r}.")

    def shows(self, label: str, at: Mapping[str, Any]) -> bool:
        """Whether an agent's point is drawn. An axis that is not its own does not count.

        Args:
            label: The agent's label.
            at: The value of each axis of the grid.
        """
        return _matches(self.where, at) and label in (self.agents or [label])


@options
class Train:
    """One `[[train]]` block. A key left out keeps what earlier blocks give."""

    #: Labels of agents that name a policy to train. None: those that the other blocks name.
    agents: Names | None = None
    #: Apply at these values of the grid's keys only.
    where: dict[str, Values] = field(default_factory=dict)
    #: As `mumimo-train --algo`.
    algo: str | None = None
    #: As `mumimo-train --preset`.
    preset: str | None = None
    #: Environment steps of each run.
    steps: Annotated[int, Field(ge=1)] | None = None
    #: A run is trained for each.
    seeds: Annotated[tuple[Natural, ...], Field(min_length=1)] | None = None
    #: What `mumimo-train --set` takes. An option here replaces the cell's, in training only.
    set: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.seeds and len(self.seeds) != len({*self.seeds}):
            raise MumimoError(f"seeds = {list(self.seeds)} repeats a seed. Give each once.")
        if self.steps is not None and "train.steps" in self.set:
            raise MumimoError("A [[train]] block gives both steps and train.steps. Keep one.")


@options
class Sweep:
    """In `set`, `grid` and `only`, a key is an option (`snr_db`) or an agent's (`sus.alpha`)."""

    #: Ids, or in Python functions. Several are one more axis of the grid, called `env`.
    env: Annotated[tuple[Any, ...], BeforeValidator(as_list), Field(min_length=1)]
    #: `[LABEL=]AGENT`, where an agent is a name, run directories or `module:object`. None: the
    #: usual. In Python also whatever `compare` takes, in a list or in a dict by label.
    agents: Agents | None = None
    #: Episodes in each cell.
    episodes: Count = 32
    #: With `split`, it names the episodes.
    seed: Natural = 0
    #: `train`, `validation` or `test`.
    split: str = "test"
    #: Fixed options, and agents' parameters.
    set: dict[str, Any] = field(default_factory=dict)
    #: The values of each axis.
    grid: dict[str, Values] = field(default_factory=dict)
    #: `{"conformer.beamformer": ["zf"]}` runs that agent at those values of the grid only.
    only: dict[str, Values] = field(default_factory=dict)
    #: Tune in every cell, or in none. None: where the stored values do not apply.
    tune: bool | None = None
    #: Validation episodes for tuning.
    tune_episodes: Count = TUNE_EPISODES
    #: Agents that are trained at each point before they are scored.
    train: Annotated[tuple[Train, ...], BeforeValidator(as_list)] = ()
    #: Empty: a figure each of reward, sum rate and fairness.
    figure: Annotated[tuple[Figure, ...], BeforeValidator(as_list)] = ()
    #: Of every figure, in inches. None: as wide as its panels need.
    width: Inches | None = None
    #: False leaves out every figure's title and caption.
    caption: bool = True

    def __post_init__(self) -> None:
        check_episodes(self.episodes, self.seed, self.split)
        if both := [key for key in self.set if key in self.grid]:
            raise MumimoError(f"{both[0]} is in both set and grid. Keep one.")
        if "env" in self.grid or "env" in self.set:
            raise MumimoError('List the environments at the top of a file: env = ["A", "B"].')
        if self.train and not self.trained:
            raise MumimoError('A [[train]] block must say whom to train, as in agents = ["cnn"].')
        names = [figure.name.casefold() for figure in self.figure]
        if len(names) != len({*names}):
            raise MumimoError("Two figures have the same name. Rename one.")

    @property
    def figures(self) -> tuple[Figure, ...]:
        """The figures to draw."""
        defaults = ("reward", "sum_rate", "fairness", "episode_return")
        return self.figure or tuple(Figure(name=metric, metrics=(metric,)) for metric in defaults)

    @property
    def trained(self) -> tuple[str, ...]:
        """The labels of the agents that the sweep trains."""
        return tuple(dict.fromkeys(label for block in self.train for label in block.agents or ()))

    def recipe(self, label: str, at: Mapping[str, Any]) -> Train:
        """The blocks that apply to an agent at a point, and then `set` and `grid`, merged.

        Args:
            label: The agent's label.
            at: The value of each axis of the grid.
        """
        blocks = [block for block in self.train if label in (block.agents or self.trained)]
        blocks = [b for b in blocks if b.where.keys() <= at.keys() and _matches(b.where, at)]
        if not blocks:
            raise MumimoError(
                f"No [[train]] block says how to train {label} at {dict(at)}. Add one without a "
                "where, or leave that point out with [only]."
            )
        overrides = {k: v for k, v in {**self.set, **at}.items() if get_owner(k) in TRAINING_OWNERS}
        merged: dict[str, Any] = {"seeds": (0,), "where": {}, "set": {}}
        for block in [*blocks, Train(set=overrides)]:  # Later blocks win.
            changes = block.set | ({"train.steps": block.steps} if block.steps else {})
            merged |= {k: v for k in ("algo", "preset", "seeds") if (v := getattr(block, k))}
            merged["set"] |= changes
            merged["where"] |= block.where if changes or block.algo or block.preset else {}
        return Train(**merged)

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The grid, with the environment as its last axis if there are several."""
        return self.grid | ({"env": self.env_ids} if len(self.env) > 1 else {})

    @cached_property
    def env_ids(self) -> list[str]:
        """The environments' names."""
        return [resolve_env_id(env) for env in self.env]

    def environment(self, at: Mapping[str, Any]) -> Environment:
        """The environment at a point of the grid.

        Args:
            at: The value of each axis of the grid.
        """
        env = self.env[self.env_ids.index(at["env"]) if "env" in at else 0]
        return env if callable(env) else resolve_env_id(env)

    def as_json(self) -> dict[str, Any]:
        """The settings as plain data."""
        blocks = {k: [serialize_fields(b) for b in getattr(self, k)] for k in ("train", "figure")}
        return serialize_fields(self) | blocks
