"""One file an operation. A module with an `OP` is found by the registry.

Nothing here imports torch at the top, so that names and parameters load at once.
"""
