"""The launcher ABI and the demo contract: docs/own-kernels.md and docs/own-programs.md."""
