"""Where workers run: here, on hosts, or on a Ray cluster. docs/commands.md."""
