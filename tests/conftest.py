import functools
import importlib.util

import pytest


@functools.cache
def _present(marker):
    import torch

    if marker == "gpu":
        return torch.cuda.is_available()
    return importlib.util.find_spec("torch_npu") is not None and torch.npu.is_available()


def pytest_runtest_setup(item):
    for marker, hardware in (("gpu", "a GPU"), ("npu", "an Ascend NPU")):
        if item.get_closest_marker(marker) and not _present(marker):
            pytest.skip(f"needs {hardware}")
