import os

import pytest


def needs(present, what):
    """Skip for a missing install on a developer's machine. CI installs all, so fail there."""
    if present:
        return
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed: see .ci/install")
    pytest.skip(f"{what} is not installed: see .ci/install")
