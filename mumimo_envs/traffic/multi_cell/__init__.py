"""A network of traffic cells that interfere with each other."""
