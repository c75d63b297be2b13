"""The saved formats: reports and xbench.toml."""
