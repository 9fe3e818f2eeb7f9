"""Times the simulators, agents and training, for docs/results/speed/. Use an idle machine."""

import argparse
import importlib
import platform
from importlib.metadata import version

SECTIONS = ("peers", "step_cost", "decisions", "traffic", "multi_cell")


def main() -> None:
    """Run the chosen sections."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    sections = parser.parse_args().only
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "torch"))
    print(f"{platform.machine()}, Python {platform.python_version()}, {libraries}")
    for section in sections:
        importlib.import_module(f"benchmarks.speed.{section}").main()


if __name__ == "__main__":
    main()
