"""What every system builds on: its declaration, the simulator base and the Gymnasium adapters."""
