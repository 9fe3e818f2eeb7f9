"""Run agents on the same channels, and report their scores."""

import argparse
import sys
from pathlib import Path
from typing import Any

from mumimo_agents import Scheme
from mumimo_agents.systems import get_profile
from mumimo_envs.core.make import system_and_config
from mumimo_envs.errors import make_unknown_name_error
from mumimo_eval.runtime import flags, overrides, terminal
from mumimo_eval.runtime.files import choose_directory
from mumimo_eval.scoring.comparison import IncompleteError, UnsavedError, compare
from mumimo_eval.scoring.labels import label_agents, split_label


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags.

    Args:
        parser: The command's parser.
    """
    parser.add_argument("env_id", metavar="ENV_ID", help="a registered id, or module:id")
    flags.add_scoring_flags(parser)
    parser.add_argument("--metrics", help="the columns, such as reward flops", **flags.REPEATED)
    parser.add_argument("--reference", metavar="LABEL", help="default: the first agent")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new directory in runs/")


def read_agents(
    arguments: argparse.Namespace, default_count: int | None = None
) -> tuple[dict[str, Scheme], dict[str, Any]]:
    """The agents by label, and the environment's options.

    Args:
        arguments: The parsed `env_id`, `--agents` and `--set`.
        default_count: How many of the system's baselines stand in for `--agents`. None: all.
    """
    settings = overrides.group_settings(overrides.parse_pairs(arguments.set))
    options = settings.pop("")
    names = arguments.agents
    if not names:
        names = get_profile(system_and_config(arguments.env_id, options)[1]).lineup[:default_count]
    specs = label_agents(map(split_label, names))
    for label in settings.keys() - specs.keys():
        raise make_unknown_name_error("agent label in --set", label, specs)
    return {label: Scheme(spec, settings.get(label, {})) for label, spec in specs.items()}, options


def run(arguments: argparse.Namespace) -> None:
    """Compare the agents that `arguments` name, print the table, and say where the files are."""
    env_id, (schemes, options) = arguments.env_id, read_agents(arguments)
    keywords = flags.get_scoring_settings(arguments, "reference")
    keywords |= {"env_kwargs": options, "skip_unmeasured": not arguments.agents}
    failures, columns = [], terminal.make_console().width
    with choose_directory(arguments.out, "compare") as out:
        try:
            comparison = compare(env_id, schemes, out=out, progress=True, **keywords)
        except UnsavedError as error:
            print(error.comparison.make_table().to_text(columns))
            raise
        except IncompleteError as error:
            comparison, failures = error.comparison, error.failures
    if comparison.points:
        metrics = [name for name in arguments.metrics if name in comparison.displays]
        print(comparison.make_table(metrics).to_text(columns), end="\n\n")
        print(f"Saved in {out}. To see the charts:\n{terminal.format_view_command(out)}")
        for name in sorted({*arguments.metrics} - {*metrics}):
            raise make_unknown_name_error("metric", name, comparison.displays)
    for failure in failures:
        print(f"{failure.details}failed: {failure.cell}: {failure.error}", file=sys.stderr)
    if failures:
        sys.exit(1)
