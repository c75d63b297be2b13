"""The backend interface and the registry, which finds `BACKENDS` in `libraries/` and `own/`.

No module that the registry loads imports torch at the top, so that commands start quickly.
"""
