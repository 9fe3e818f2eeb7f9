"""The agents of a sweep. Run directories that differ only in training seed are one agent."""

import glob
import os
import re
import sys
from collections.abc import Collection, Iterable
from itertools import takewhile
from pathlib import Path
from typing import Any

from mumimo_agents.runs import is_finished, read_description
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.files import RUN_FILE, hash_data
from mumimo_eval.scoring.labels import get_run_directory, label_agents, make_label, split_label

#: One agent by training seed: run directories' absolute paths, or any other agent under None.
type Members = dict[int | None, Any]


def group_agents(names: Iterable[Any], trained: Collection[str] = ()) -> dict[str, Members]:
    """Members by label. Runs of one recipe go together unless their labels differ.

    Under a `trained` label stands a policy's name, whatever directories there are.

    Args:
        names: `[LABEL=]AGENT` texts, (label, agent) pairs, or agents.
        trained: The labels that the sweep trains.
    """
    groups: list[tuple[str | None, str | None, Members]] = []
    for name in names:
        label, pattern = name if isinstance(name, tuple) else (None, name)
        label, pattern = split_label(name) if isinstance(name, str) else (label, pattern)
        is_policy = (label or make_label(pattern)) in trained
        members = [(None, None, pattern)] if is_policy else map(_identify_run, _expand(pattern))
        for recipe, seed, agent in members:
            for group in groups:
                if recipe and group[:2] == (label, recipe) and seed not in group[2]:
                    group[2][seed] = agent
                    break
            else:
                groups.append((label, recipe, {seed: agent}))
    run_labels = [label for label, _, group in groups if label and None not in group]
    if clash := [label for label in run_labels if run_labels.count(label) > 1]:
        raise MumimoError(
            f"The runs labelled {clash[0]!r} must be finished, and differ in their training "
            "seed and nothing else. Give the others their own labels."
        )
    return label_agents(
        (_get_shared_name(*group.values()) if label is None else label, group)
        for label, _, group in groups
    )


def _expand(pattern: Any) -> list[Any]:
    """The finished runs. No shell expands `label=runs/net-*`, or a pattern in a file."""
    if not isinstance(pattern, str) or "*" not in pattern or Path(pattern).is_dir():
        return [pattern]
    matches = sorted(p for p in glob.glob(pattern) if Path(p, RUN_FILE).is_file())  # noqa: PTH207
    finished = [directory for directory in matches if is_finished(Path(directory))]
    for directory in (directory for directory in matches if directory not in finished):
        print(f"{directory} is unfinished, and left out. Name it to score it.", file=sys.stderr)
    if not finished:
        raise MumimoError(f"No finished run directory matches {pattern!r}.")
    return finished


def _identify_run(agent: Any) -> tuple[str | None, int | None, Any]:
    """(recipe, training seed, agent). Only a finished run has a recipe: its other settings."""
    if not isinstance(agent, str | os.PathLike) or not (directory := get_run_directory(agent)):
        return None, None, agent
    run = read_description(directory)
    recipe = hash_data(run | {"seed": None, "progress": None}) if is_finished(directory) else None
    return recipe, run["seed"], str(directory.resolve())


def _get_shared_name(*agents: Any) -> str:
    """`net` for net-seed0 and net-seed1, and for net/seed-0 and net/seed-1."""
    if len(agents) == 1:
        return make_label(agents[0])
    columns = takewhile(lambda letters: len({*letters}) == 1, zip(*map(str, agents), strict=False))
    common = "".join(letters[0] for letters in columns)
    stem = re.sub(r"[\W_]*((?<![a-z])(seed|s)|seed)?[\W_]*\d*$", "", common)
    return make_label(Path(stem).name.replace(".", " "))
