"""Programs that know nothing of xbench: docs/own-programs.md."""
