"""What to compare, on what and how often: from Python or from a TOML file."""
