import functools
import gc
import importlib.util
import os
import random

import filelock
import pytest
import torch

from xbench.ops import registry

# With xdist every core has a process already, and more threads would only wait for each other.
torch.set_num_threads(1)
# Or tables would wrap by the terminal that the tests were started in.
os.environ["COLUMNS"] = "100"


@pytest.fixture(autouse=True)
def seeded():
    """Both generators would otherwise start anywhere, and a test could pass or fail by luck."""
    random.seed(7)
    torch.default_generator.manual_seed(7)


@pytest.fixture(autouse=True)
def own_ops_are_forgotten(monkeypatch):
    """An op that one test has loaded would be in the next one's lists and flags."""
    monkeypatch.setattr(registry, "_users", dict(registry._users))
    monkeypatch.setattr(registry, "_files", dict(registry._files))


@pytest.fixture(autouse=True)
def gpu_memory_is_returned():
    """With xdist, what one process's allocator keeps is missing in the others' tests."""
    yield
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


@pytest.fixture
def much_gpu_memory(tmp_path_factory):
    """With xdist, the tests that take tens of gigabytes take turns."""
    with filelock.FileLock(tmp_path_factory.getbasetemp().parent / "gpu-memory.lock"):
        yield
        gc.collect()
        torch.cuda.empty_cache()


@functools.cache
def _present(marker):
    if marker == "gpu":
        return torch.cuda.is_available()
    return importlib.util.find_spec("torch_npu") is not None and torch.npu.is_available()


def pytest_runtest_setup(item):
    for marker, hardware in (("gpu", "a GPU"), ("npu", "an Ascend NPU")):
        if item.get_closest_marker(marker) and not _present(marker):
            pytest.skip(f"needs {hardware}")
