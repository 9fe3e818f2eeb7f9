"""Make the papers' figures and tables, from the sweep files in the package."""

import argparse
import sys
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mumimo_agents import list_agent_names
from mumimo_envs.errors import make_unknown_name_error
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_eval import papers
from mumimo_eval.commands.sweep import print_outcome
from mumimo_eval.runtime import flags
from mumimo_eval.runtime.files import lock_output, write_bytes
from mumimo_eval.runtime.jobs import Runner
from mumimo_eval.runtime.overrides import get_owner
from mumimo_eval.sweeps import Sweep, plan_sweep, read_sweep, run_sweep

SWEEP_FILES = {path.stem: path for path in sorted(Path(papers.__file__).parent.glob("*.toml"))}
_CODEBOOK, _CONVERGENCE = "near-field-codebook", "near-field-convergence"
_EXPERIMENTS = sorted([_CODEBOOK, *SWEEP_FILES])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags.

    Args:
        parser: The command's parser.
    """
    add, names = parser.add_argument, ", ".join(_EXPERIMENTS)
    add("parts", nargs="*", metavar="PART", help=f"names or prefixes (default: all): {names}")
    add("--quick", action="store_true", help="few episodes, coarser grids, and no training")
    add("--without", metavar="AGENT", help="leave it out", **flags.REPEATED)
    flags.add_runner_flags(parser)
    add("--out", type=Path, metavar="DIR", help="default: runs/papers, or runs/papers-quick")


def run(arguments: argparse.Namespace) -> None:
    """Run or resume each sweep under `sweeps/`, and gather its figures and summary above that.

    Args:
        arguments: The parsed command line.
    """
    from mumimo_eval.papers import codebook, regret  # Matplotlib is slow to import.

    for prefix in arguments.parts:
        if not any(name.startswith(prefix) for name in _EXPERIMENTS):
            raise make_unknown_name_error("part", prefix, _EXPERIMENTS)
    experiments = [name for name in _EXPERIMENTS if name.startswith(tuple(arguments.parts or [""]))]
    out = arguments.out or Path("runs", "papers-quick" if arguments.quick else "papers")
    sweeps = _read_sweeps(experiments, arguments.quick, arguments.without)
    failed = False
    with Runner(arguments.workers, arguments.scheduler) as runner, lock_output(out, ".reproduce"):
        if _CODEBOOK in experiments:
            codebook.save_beam_gain(out / "near-field-fig3-beam-gain", NearFieldConfig())
            codebook.save_coherence(out / "near-field-fig4-coherence", NearFieldConfig())
        for name, sweep in sweeps.items():
            directory = out / "sweeps" / name
            report = run_sweep(sweep, directory, runner, progress=name, trained=out / "trained")
            _gather(directory, sweep, out)
            if name == _CONVERGENCE:
                regret.save_regret(out, sweep, report.points)
            print_outcome(report, directory)
            failed |= bool(report.failures)
    print(f"The figures and their numbers are in {out}.")
    if failed:
        sys.exit(1)


def _read_sweeps(experiments: list[str], quick: bool, without: Collection[str]) -> dict[str, Sweep]:
    """The chosen sweeps, all checked before the first one starts."""
    every = {name: read_sweep(path, quick=quick) for name, path in SWEEP_FILES.items()}
    labels = (name.partition("=")[0] for sweep in every.values() for name in sweep.agents or ())
    known = {*list_agent_names(), *labels}
    for agent in set(without) - known:
        raise make_unknown_name_error("agent", agent, known)
    sweeps = {}
    for name in (name for name in every if name in experiments):
        if quick and every[name].train:
            print(f"{name} is left out, as it needs training.")
        elif sweep := _remove_agents(every[name], without):
            plan_sweep(sweep)
            sweeps[name] = sweep
    return sweeps


def _remove_agents(sweep: Sweep, unwanted: Collection[str]) -> Sweep | None:
    """The sweep less these agents, by label or name. None if nothing is left to draw."""
    agents = [name for name in sweep.agents or () if {*name.split("=")}.isdisjoint(unwanted)]
    labels = [name.partition("=")[0] for name in agents]

    def filter_blocks(blocks: Iterable[Any]) -> list[Any]:
        named = [(b, [label for label in b.agents or () if label in labels]) for b in blocks]
        return [replace(b, agents=left or None) for b, left in named if left or not b.agents]

    train = filter_blocks(sweep.train) if {*labels} & {*sweep.trained} else []
    figures = [f for f in filter_blocks(sweep.figure) if train or f.kind != "training"]
    if not agents or not figures:
        return None
    only = {key: values for key, values in sweep.only.items() if get_owner(key) in labels}
    return replace(sweep, agents=(*agents,), only=only, train=(*train,), figure=(*figures,))


def _gather(directory: Path, sweep: Sweep, out: Path) -> None:
    names = [f"{figure.name}.{ending}" for figure in sweep.figures for ending in ("png", "pdf")]
    timed = any("decision_us" in figure.metrics for figure in sweep.figures)
    tables = [
        ("summary.csv", f"{directory.name}.csv"),
        ("curves.csv", f"{directory.name}-curves.csv"),
    ]
    for source, target in [*tables, *zip(names, names, strict=True)]:
        if not (directory / source).exists():
            (out / target).unlink(missing_ok=True)
            continue
        data = (directory / source).read_bytes()
        if source == "summary.csv" and not timed:  # Without timings, two runs give one file.
            data = b"".join(row for row in data.splitlines(True) if b",decision_us," not in row)
        write_bytes(out / target, data)
