"""The launcher ABI and the demo contract: docs/launchers.md and docs/demos.md."""
