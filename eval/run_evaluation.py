"""Runs `mumimo-eval`."""

from mumimo_eval.cli import main

if __name__ == "__main__":
    main()
