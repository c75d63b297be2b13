"""The rounds of one case, the worker that runs them, and its supervisor: docs/architecture.md."""
