"""Settings in TOML files: the defaults in `defaults/`, and the presets that a user names."""
