"""The `mumimo-train` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mumimo_agents.neural.policies import POLICIES
from mumimo_agents.runs.directory import CHECKPOINTS, get_checkpoint_path, read_description
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime import flags, overrides, terminal
from mumimo_eval.runtime.files import choose_directory
from mumimo_eval.runtime.jobs import Runner
from mumimo_train.algorithms import LEARNERS
from mumimo_train.checkpoints import recover_keywords
from mumimo_train.export import export_encoder
from mumimo_train.grid import run_directory, train_all
from mumimo_train.presets.files import list_presets
from mumimo_train.reports import Summary, run_label
from mumimo_train.resolve import get_stored, resolve, split_tables
from mumimo_train.settings import Run
from mumimo_train.training import read_if_resuming, train_run


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mumimo-train",
        description="Train a scheduler.",
        epilog="See also: mumimo-train export --help",
    )
    parser.add_argument("env_id", metavar="ENV_ID", help="a registered id, or module:Id")
    for flag, names in (("--algo", LEARNERS), ("--policy", POLICIES)):
        parser.add_argument(
            flag, help=f"{', '.join(names)} or module:Class (default: the system's)"
        )
    parser.add_argument("--steps", type=int, help="environment steps (default: the recipe's)")
    seeds = parser.add_mutually_exclusive_group()
    seeds.add_argument("--seed", type=int, help="default: 0")
    seeds.add_argument("--seeds", type=int, nargs="+", metavar="S", help="train once with each")
    parser.add_argument("--preset", help=f"{', '.join(list_presets())} or a TOML file")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cpu")
    flags.add_settings_flag(parser, "snr_db=5, train.learning_rate=3e-4 or policy.width=64")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new directory in runs/")
    parser.add_argument("--resume", action="store_true", help="go on from DIR's last checkpoint")
    flags.add_grid_flag(parser, "train at each point: algo, policy, or anything that --set takes")
    flags.add_runner_flags(parser)
    return parser


def _resolve(
    arguments: argparse.Namespace, point: dict[str, Any], seed: int | None, out: Path | None
) -> Run:
    """The run that the flags describe, at one point of the grid."""
    named = {f"train.{key}": getattr(arguments, key) for key in ("steps", "device")}
    items = [f"{key}={value}" for key, value in named.items() if value is not None]
    settings = overrides.parse_pairs([*arguments.set, *items])
    if both := set(settings) & set(point):
        raise MumimoError(f"{both.pop()} is both set and in --grid. Keep one.")
    point = dict(point)
    algo, policy = point.pop("algo", arguments.algo), point.pop("policy", arguments.policy)
    tables, stored = split_tables(settings | point), read_if_resuming(arguments.resume, out)
    return resolve(arguments.env_id, algo, policy, seed, arguments.preset, tables, stored)


def _run(arguments: argparse.Namespace) -> None:
    points = overrides.expand_grid(overrides.parse_grid(arguments.grid))
    several = arguments.seeds or arguments.grid or arguments.scheduler
    name = "" if arguments.out else run_label(_resolve(arguments, points[0], arguments.seed, None))
    with choose_directory(arguments.out, "grid" if arguments.grid else name) as out:
        try:
            if several:
                _train_many(arguments, points, out)
            else:
                run = _resolve(arguments, {}, arguments.seed, out)
                _report(out, train_run(run, out, arguments.resume, show=True))
        except KeyboardInterrupt:
            ending = terminal.quote_command("--out", out, "--resume")
            print(f"To go on, repeat the command with: {ending}", file=sys.stderr)
            raise
    print(f"To see the charts: {terminal.format_view_command(out)}")


def _report(directory: Path, summary: Summary) -> None:
    print(f"{summary.make_table()}\n{summary.format_headline()}\nSaved in {directory}.")


def _train_many(arguments: argparse.Namespace, points: list[dict[str, Any]], out: Path) -> None:
    runs = [
        (directory := run_directory(out, point, seed), _resolve(arguments, point, seed, directory))
        for point in points
        for seed in arguments.seeds or [arguments.seed or 0]
    ]
    failed = 0
    with Runner(arguments.workers, arguments.scheduler) as runner:
        for end in train_all(runs, out, arguments.resume, runner):
            if end.error is None:
                _report(end.key, end.value)
            else:
                failed += 1
                print(f"{end.details}failed: {end.key}: {end.error}", file=sys.stderr)
    if failed:
        raise MumimoError(f"{failed} of {len(runs)} runs failed. The others are kept in {out}.")


def _export(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("mumimo-train export", description="Write an encoder as ONNX.")
    parser.add_argument("run", type=Path, metavar="RUN", help="a directory from mumimo-train")
    parser.add_argument("--checkpoint", choices=CHECKPOINTS, default="best", help="default: best")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: RUN/encoder.onnx")
    for flag in ("--env", "--algo", "--policy"):
        parser.add_argument(flag, help="the run's own module:object again, if it had one")
    flags.add_settings_flag(parser, "options that change the sizes, such as num_users=70")
    arguments = parser.parse_args(argv)
    stored = recover_keywords(read_description(arguments.run))
    env_id = get_stored("env", arguments.env, {"env": stored["env_id"]})
    tables = split_tables(overrides.parse_pairs(arguments.set))
    run = resolve(env_id, arguments.algo, arguments.policy, None, None, tables, stored)
    output_path = arguments.out or arguments.run / "encoder.onnx"
    inputs = export_encoder(
        run, get_checkpoint_path(arguments.run, arguments.checkpoint), output_path
    )
    shapes = (f"{name} {('batch', *tensor.shape[1:])}" for name, tensor in inputs.items())
    print(f"Wrote {output_path}. Its inputs are {', '.join(shapes)}.".replace("'batch'", "batch"))


def main(argv: Sequence[str] | None = None) -> None:
    """Parse the command line, and train or export."""
    argv = sys.argv[1:] if argv is None else list(argv)
    is_export = argv[:1] == ["export"]
    terminal.run_command(
        lambda: _export(argv[1:]) if is_export else _run(_make_parser().parse_args(argv))
    )
