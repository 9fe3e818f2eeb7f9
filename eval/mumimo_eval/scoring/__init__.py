"""Playing episodes, and the statistics of their scores."""
