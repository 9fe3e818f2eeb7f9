"""What a cell or a run depends on beyond its settings, and so whether a stored one can be reused.

mumimo's own code reads only the files that are hashed here. A user's code may read anything, so
what involves it is reused only on request, and after a replay.
"""

import hashlib
import importlib.util
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from mumimo_envs.core.components import find_import_paths
from mumimo_envs.core.json_data import as_json
from mumimo_envs.core.make import Environment
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.files import get_versions, hash_data
from mumimo_eval.scoring.labels import get_run_directory

_PACKAGES = ("mumimo_envs", "mumimo_agents", "mumimo_eval", "mumimo_train")
#: Editing these changes no result: they hold presentation and caches.
_UNHASHED = {"commands", "figures.py", "papers", "reports", "scenarios", "__pycache__"}


class Sources(NamedTuple):
    """The code and files behind a job."""

    #: Digests of mumimo with its libraries, and of each run directory that the job reads.
    digests: list[str]
    has_user_code: bool

    def validate_unchanged(self, current: Sources) -> None:
        """Refuse to work if a worker's `current` sources are not those that were planned."""
        if current.digests != self.digests:
            raise MumimoError(
                "mumimo, a library, a run directory or a recording has changed, or differs on the "
                "worker. Give any cluster workers the same code and files, and run the sweep again."
            )


def find_sources(env: Environment, settings: Any, agents: Iterable[Any], *extra: Any) -> Sources:
    """The sources of a job on `env` with these nested `settings`, which may run these `agents`.

    Args:
        env: An id, or a function that makes an environment.
        settings: They are searched for a user's code.
        agents: The weights of any run directory among them are hashed.
        *extra: Plain data that also decides the result.
    """
    spec = gymnasium.registry.get(env) if isinstance(env, str) else None
    environment = as_json(
        [spec.entry_point, spec.kwargs, spec.additional_wrappers] if spec else env
    )
    paths = find_import_paths([environment, as_json(settings)])
    is_ours = all(re.fullmatch(rf"({'|'.join(_PACKAGES)})\.[\w.]+:[\w.]+", p) for p in paths)
    runs = [
        sorted(run.glob("*.safetensors")) for run in filter(None, map(get_run_directory, agents))
    ]
    registered = hash_data([spec and environment, spec and spec.max_episode_steps, extra])
    return Sources([_hash_packages(), *map(hash_files, runs), registered], not (spec and is_ours))


def hash_files(paths: Iterable[Path]) -> str:
    """A digest of the files' names and contents.

    Args:
        paths: The files, whose order matters.
    """
    return hash_data([[path.name, hashlib.sha256(path.read_bytes()).hexdigest()] for path in paths])


@cache
def _hash_packages() -> str:
    """Sources, tuned defaults, pretrained weights and library versions, as this process loaded."""
    specs = filter(None, map(importlib.util.find_spec, _PACKAGES))
    files = [
        path
        for root in (Path(str(spec.origin)).parent for spec in specs)
        for path in sorted(root.rglob("[!.]*"))
        if path.is_file() and _UNHASHED.isdisjoint(path.relative_to(root).parts)
    ]
    return hash_data([hash_files(files), get_versions()])
