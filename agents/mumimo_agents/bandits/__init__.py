"""Schedulers that learn each user's mean rate within an episode."""
