"""One file a backend. A module with a `BACKEND` is found by the registry.

No module here imports torch at the top, so that names load at once. The subpackages may.
"""
