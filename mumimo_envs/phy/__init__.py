"""Pure functions of the physical layer. Powers are in units of the noise power."""
