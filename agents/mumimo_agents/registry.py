"""Finding an agent by name. A system's own agents are listed in its directory under `systems`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from mumimo_agents.scheme import Scheme, make_scheme
from mumimo_agents.systems import PROFILES, get_profile
from mumimo_envs.core.components import is_import_path
from mumimo_envs.core.system import System
from mumimo_envs.errors import MumimoError, make_unknown_name_error

_ON_EVERY_SYSTEM = {
    "random": make_scheme("classical.blind:Random"),
    "round-robin": make_scheme("classical.blind:RoundRobin"),
    "ucb": make_scheme("bandits.ucb:Ucb"),
    "thompson": make_scheme("bandits.thompson:Thompson"),
}


def get_schemes(system: System | None) -> dict[str, Scheme]:
    """The agents that have a name on this system. None stands for a foreign environment.

    Args:
        system: The system whose agents have names. None: an environment from another package.
    """
    if system is None:
        return {"random": _ON_EVERY_SYSTEM["random"]}
    return _ON_EVERY_SYSTEM | dict(get_profile(system.config_type).schemes)


def list_agent_names() -> list[str]:
    """Every name, on any system."""
    system_names = (name for profile in PROFILES.values() for name in profile.schemes)
    return list(dict.fromkeys([*_ON_EVERY_SYSTEM, *system_names]))


def find_scheme(spec: Any, system: System | None) -> Scheme:
    """Resolve a name, run directory, `module:object`, `Scheme`, class, object or function.

    Args:
        spec: The agent in any of those forms.
        system: The system whose agents have names. None: an environment from another package.
    """
    if isinstance(spec, Scheme):
        allowed = system.scheme_options if system else ()
        for key in (*spec.options, *spec.tunable_options):
            if key.partition(".")[0] not in allowed:
                raise make_unknown_name_error("scheme option", key, allowed)
        settings = {**spec.parameters, **spec.options}
        scheme = find_scheme(spec.agent, system).with_settings(settings, allowed)
        return replace(scheme, tunable_options={**scheme.tunable_options, **spec.tunable_options})
    if isinstance(spec, str) and spec in list_agent_names():
        if spec not in (schemes := get_schemes(system)):
            homes = " and ".join(p.name for p in PROFILES.values() if spec in p.schemes)
            homes = "scheduling systems" if spec in _ON_EVERY_SYSTEM else homes
            raise MumimoError(
                f"This agent serves {homes} only. Here, choose from: {', '.join(schemes)}."
            )
        return schemes[spec]
    if isinstance(spec, str | os.PathLike) and str(spec) and Path(spec).is_dir():
        from mumimo_agents.runs.agent import make_run_scheme  # Loads torch.

        return make_run_scheme(Path(spec), system)
    if isinstance(spec, str | os.PathLike) and _is_sb3_model_file(Path(spec)):
        raise MumimoError(
            f"{spec} names a Stable-Baselines3 file. That is a pickle, and loading it can run any "
            f"code. If you trust it, load it with its own class, model = PPO.load({str(spec)!r}), "
            "and pass the model in Python, or name it as my_file:model."
        )
    if isinstance(spec, os.PathLike) or (isinstance(spec, str) and os.sep in spec):
        raise MumimoError(f"There is no run directory at {str(spec)!r}.")
    if isinstance(spec, str) and not is_import_path(spec):
        raise make_unknown_name_error("agent", spec, get_schemes(system))
    return Scheme(spec)


def _is_sb3_model_file(path: Path) -> bool:
    """`model.save("name")` adds the ending, so people also leave it out."""
    return path.suffix.lower() == ".zip" or Path(f"{path}.zip").is_file()
