"""What commands need around their work: jobs, files and the terminal."""
