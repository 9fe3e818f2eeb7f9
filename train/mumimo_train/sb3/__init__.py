"""Glue between our environments and networks and Stable-Baselines3."""
