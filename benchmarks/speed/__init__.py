"""The timings behind docs/speed.md."""
