"""Ops from the files of public problem sets: docs/operations.md."""
