"""Channel sources, and the station's knowledge of them, that several systems share."""
