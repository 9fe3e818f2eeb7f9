"""Timings and measured results. `python -m benchmarks` runs the timings."""
