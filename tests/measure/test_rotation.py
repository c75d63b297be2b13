from types import SimpleNamespace

import pytest
import torch

from xbench.measure.devices import gpu
from xbench.measure.timing.events import batch_size
from xbench.measure.timing.rotation import count_copies

MIB = 1 << 20
GPU = SimpleNamespace(cache_bytes=50 * MIB, torch_device=torch.device("cuda"))


@pytest.mark.parametrize(
    ("moved_mib", "cache", "in_place", "copies"),
    [
        (8, "cold", False, 25),
        (150, "cold", False, 2),
        (4000, "cold", False, 1),
        (1, "cold", False, 128),
        (8, "hot", False, 1),
        (256, "cold", True, 8),
        (4000, "cold", True, 2),
        (5, "hot", True, 5),
    ],
)
def test_a_cold_rotation_is_four_caches(moved_mib, cache, in_place, copies):
    assert count_copies(moved_mib * MIB, GPU, cache, in_place) == copies


@pytest.mark.parametrize(
    ("launch_us", "copies", "repeatable", "launches"),
    [
        (2, 128, False, 128),
        (10, 7, True, 105),
        (100, 25, True, 10),
        (50, 8, False, 8),
        (9e3, 1, True, 1),
    ],
)
def test_a_batch_spans_a_millisecond_in_whole_rotations(launch_us, copies, repeatable, launches):
    assert batch_size(launch_us, copies, repeatable) == launches


@pytest.mark.parametrize(
    ("architecture", "l2_mib", "cache_mib"),
    [("gfx942:sramecc+:xnack-", 4, 288), ("gfx90a", 8, 8), ("gfx1100", 6, 102), ("gfx908", 8, 8)],
)
def test_a_rocm_build_reports_amd_and_its_infinity_cache(
    monkeypatch, architecture, l2_mib, cache_mib
):
    properties = SimpleNamespace(
        name="AMD Instinct", gcnArchName=architecture, L2_cache_size=l2_mib * MIB, major=9, minor=4
    )
    monkeypatch.setattr(torch.version, "hip", "6.4.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: properties)
    record = gpu.Gpu("host", 0).record
    assert (record.vendor, record.cache_bytes) == ("amd", cache_mib * MIB)
    assert record.software["hip"] == "6.4.0"
