import os

import pytest
from filelock import FileLock

from tests.support import cann


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    """Built once, also under pytest-xdist, whose workers' folders share a parent."""
    base = tmp_path_factory.getbasetemp()
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cann"
    with FileLock(f"{home}.lock"):
        return cann.Toolkit.assemble(home)


@pytest.fixture(scope="session")
def model_demo(toolkit):
    return toolkit.build_demo()


@pytest.fixture
def on_model(model_demo, monkeypatch):
    """Points the backend `ascendc` at the demo that runs on the host model."""
    monkeypatch.setenv("XBENCH_ASCENDC_DEMO", str(model_demo))
