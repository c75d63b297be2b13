"""Inputs, checking, timers and the copy ceiling: docs/method.md."""
