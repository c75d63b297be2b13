"""Intervals and verdicts, from figures alone. Imports neither torch nor numpy."""
