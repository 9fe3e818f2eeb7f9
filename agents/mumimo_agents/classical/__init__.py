"""Schedulers that learn nothing."""
