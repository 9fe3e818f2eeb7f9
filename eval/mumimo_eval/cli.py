"""The `mumimo-eval` command."""

import argparse
from collections.abc import Sequence

from mumimo_eval.commands import catalogue, compare, reproduce, scenarios, sweep, trace
from mumimo_eval.runtime.terminal import run_command


def main(argv: Sequence[str] | None = None) -> None:
    """Parse the command line and run a subcommand.

    Args:
        argv: The words after the program's name. None: `sys.argv`.
    """
    parser = argparse.ArgumentParser("mumimo-eval", description="Score and compare schedulers.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for module in (compare, trace, sweep, scenarios, reproduce, catalogue):
        name = "list" if module is catalogue else module.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        subparser.set_defaults(run=module.run)
        module.add_arguments(subparser)
    arguments = parser.parse_args(argv)
    run_command(lambda: arguments.run(arguments))
