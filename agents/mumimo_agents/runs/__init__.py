"""Reading training runs. Importing this package loads no torch."""

from mumimo_agents.runs.directory import get_checkpoint_path, is_finished, read_description

__all__ = ["get_checkpoint_path", "is_finished", "read_description"]
