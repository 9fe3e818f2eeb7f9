"""What happened to each user at each step, as a table or as distributions."""
