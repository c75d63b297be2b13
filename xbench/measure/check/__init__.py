"""Checking outputs against the float64 reference: docs/checking.md."""
