"""Autoregressive decoders for the pointer head."""
