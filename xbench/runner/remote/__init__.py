"""Where workers run: here, on hosts, or on a Ray cluster. docs/machines.md."""
