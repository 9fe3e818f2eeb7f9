"""The `survey` trainer: its model of each user's beams, and its plan of pilots."""
