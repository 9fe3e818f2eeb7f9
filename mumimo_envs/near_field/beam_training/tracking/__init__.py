"""Trainers that follow moving users. docs/reference/tracking.md describes each."""
