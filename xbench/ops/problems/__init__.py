"""Ops from the files of public problem sets: docs/problem-sets.md."""
