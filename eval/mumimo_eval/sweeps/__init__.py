"""Agents over a grid of options and parameters, with tables and figures."""

from mumimo_eval.sweeps.plan import plan_sweep
from mumimo_eval.sweeps.run import SweepReport, run_sweep
from mumimo_eval.sweeps.settings import Figure, Sweep, Train
from mumimo_eval.sweeps.sweep_file import read_sweep

__all__ = ["Figure", "Sweep", "SweepReport", "Train", "plan_sweep", "read_sweep", "run_sweep"]
