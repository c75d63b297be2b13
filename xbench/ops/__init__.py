"""The op interface, the registry, and the ops.

No module that the registry loads imports torch at the top, so that commands start quickly.
"""
