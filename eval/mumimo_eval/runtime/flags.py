"""The flags that several commands have."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

from mumimo_envs.core.streams import SPLITS

#: The keywords of a flag that takes several values, and may be repeated.
REPEATED: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_SCORING: dict[str, dict[str, Any]] = {
    "episodes": {"type": int, "help": "default: 32"},
    "seed": {"type": int, "help": "default: 0"},
    "split": {"choices": SPLITS, "help": "default: test"},
    "tune": {"action": BooleanOptionalAction, "help": "tune baselines (default: where needed)"},
    "width": {"type": float, "metavar": "INCHES", "help": "of each figure, such as 3.5"},
    "caption": {"action": BooleanOptionalAction, "help": "on each figure (default: yes)"},
}


def add_settings_flag(parser: ArgumentParser, help_text: str) -> None:
    """Add `--set KEY=VALUE ...`.

    Args:
        parser: The command's parser.
        help_text: What `--help` says of the flag.
    """
    parser.add_argument("--set", metavar="KEY=VALUE", help=help_text, **REPEATED)


def add_grid_flag(parser: ArgumentParser, help_text: str) -> None:
    """Add `--grid KEY=A,B,C ...`.

    Args:
        parser: The command's parser.
        help_text: What `--help` says of the flag.
    """
    parser.add_argument("--grid", metavar="KEY=A,B,C", help=help_text, **REPEATED)


def add_runner_flags(parser: ArgumentParser, reuse: bool = False) -> None:
    """Add `--workers` and `--scheduler` for a `jobs.Runner`, and `--reuse` for `run_sweep`.

    Args:
        parser: The command's parser.
        reuse: Whether to add `--reuse`.
    """
    help_text = "default: one for each core; 0: in this process"
    parser.add_argument("--workers", type=int, metavar="N", help=help_text)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")
    if reuse:
        help_text = "keep stored results that involve your own code, if they replay exactly"
        parser.add_argument("--reuse", action="store_true", help=help_text)


def add_agents_flag(parser: ArgumentParser, default: str) -> None:
    """Add `--agents [LABEL=]AGENT ...`.

    Args:
        parser: The command's parser.
        default: What `--help` says runs without the flag.
    """
    help_text = f"names, run directories or module:object (default: {default})"
    parser.add_argument("--agents", metavar="[LABEL=]AGENT", help=help_text, **REPEATED)


def add_scoring_flags(parser: ArgumentParser) -> None:
    """Add the flags that `compare` and `sweep` share.

    Args:
        parser: The command's parser.
    """
    add_agents_flag(parser, "the system's usual baselines")
    add_scoring_options(parser, *_SCORING)


def add_scoring_options(parser: ArgumentParser, *names: str) -> None:
    """Add `--set`, and those scoring flags that have these `names`, such as "seed".

    Args:
        parser: The command's parser.
        *names: The flags' names, without dashes.
    """
    add_settings_flag(parser, "an option (snr_db=5), or one agent's (sus.alpha=0.4)")
    for name in names:
        parser.add_argument(f"--{name}", **_SCORING[name])


def get_scoring_settings(arguments: Namespace, *names: str) -> dict[str, Any]:
    """The values of the scoring flags, and of the flags `names`, that the user gave.

    Args:
        arguments: The parsed command line.
        *names: Further attributes of `arguments`.
    """
    return {k: v for k in (*_SCORING, *names) if (v := getattr(arguments, k)) not in (None, [])}
