"""The backward pass of an op, as an op of its own: docs/backward.md."""
