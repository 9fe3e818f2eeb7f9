"""A system's agents, line-up and tokens, declared in one place."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mumimo_agents.scheme import Scheme
from mumimo_envs.core.config import SystemConfig


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A system works without one: it then has the agents that serve every system."""

    #: Stored with weights, and what a preset's `system` condition names.
    name: str
    #: The system's own agents by name. A name may mean another class in another system.
    schemes: Mapping[str, Scheme] = field(default_factory=dict)
    #: Who is compared when the user names nobody, the reference first.
    lineup: tuple[str, ...] = ("random", "round-robin")
    #: Who is scored beside a network in training, the strongest first.
    rivals: tuple[str, ...] = ("random",)
    #: The table of its baselines' tuned values, in the form that `mumimo_agents.tuned` describes.
    tuned: Path | None = None
    #: The `module:object` that turns observations into a network's inputs. It loads torch.
    tokens: str | None = None
    #: The `module:object` that gives a network its nodes and edges, and acts on its outputs.
    graph: str | None = None
    #: The algorithm and the policy of a bare `mumimo-train`.
    recipe: tuple[str, str] = ("ppo", "graph-conformer")
    #: A preset file with the system's tuned training settings.
    training: Path | None = None
    #: The table of its pretrained weights' ranges. Their files are in `weights/` beside it.
    weights: Path | None = None


def make_pretrained_scheme(profile: str, policy: str, **options: Any) -> Scheme:
    """Return the scheme of a policy in a profile's `weights`, with the options it overrides."""
    parameters = {"profile": profile, "policy": policy}
    return Scheme("mumimo_agents.neural.shipped:Pretrained", parameters, options)


PROFILES: dict[type[SystemConfig], Profile] = {}


def register_profile(config_type: type[SystemConfig], profile: Profile) -> None:
    """Give a profile to the system with this config class, and to its subclasses without one.

    Args:
        config_type: The system's config class.
        profile: Its agents, network inputs and training recipe.
    """
    PROFILES[config_type] = profile


def register_built_in(config_type: type[SystemConfig], name: str, **fields: Any) -> None:
    """Register the system whose tokens, graph and data files are in the package `name` here."""
    package = name.replace("-", "_")
    directory = Path(__file__).with_name(package)
    fields["graph"] = f"{__package__}.{package}.graph:{fields['graph']}"
    fields.setdefault("tuned", directory / "tuned.json")
    PROFILES[config_type] = Profile(
        name=name,
        tokens=f"{__package__}.{package}.tokens:TOKENS",
        recipe=("es", "gnn"),
        training=directory / "training.toml",
        weights=directory / "weights.toml",
        **fields,
    )


def get_profile(config: object) -> Profile:
    """The profile for a config or its class. A foreign environment's config is None.

    Args:
        config: A config, a config class or None.
    """
    config_type = config if isinstance(config, type) else type(config)
    for ancestor in config_type.__mro__:
        if ancestor in PROFILES:
            return PROFILES[ancestor]
    if config is None:
        return Profile(name="gymnasium", lineup=("random",))
    return Profile(name=config_type.__name__)
