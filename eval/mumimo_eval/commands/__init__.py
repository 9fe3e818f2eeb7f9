"""The subcommands of `mumimo-eval`. Each module has `add_arguments` and `run`."""
