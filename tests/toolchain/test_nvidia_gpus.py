"""Which architectures are built, on machines that a stand-in for NVML describes."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import jobs
from tests.support.command import ROOT, xbench
from xbench.backends.registry import find_backend
from xbench.errors import Unavailable
from xbench.toolchain import nvidia_gpus
from xbench.toolchain.targets import require
from xbench.toolchain.targets.cuda import TARGET as CUDA

NVML = """
NVMLError = OSError
nvmlInit = nvmlShutdown = lambda: None
nvmlDeviceGetCount = lambda: len(CARDS)
nvmlDeviceGetHandleByIndex = lambda index: index
nvmlDeviceGetUUID = lambda index: f"GPU-{index}abc-def"
nvmlDeviceGetCudaComputeCapability = lambda index: divmod(CARDS[index], 10)
"""
NVCC = "#!/bin/sh\necho compute_75 compute_80 compute_86 compute_90\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def install(*cards, **variables):
        (tmp_path / "pynvml.py").write_text(f"CARDS = {cards}{NVML}")
        (tmp_path / "nvcc").write_text(NVCC)
        (tmp_path / "nvcc").chmod(0o755)
        nvml = {"CARDS": cards}
        exec(NVML, nvml)
        monkeypatch.setitem(sys.modules, "pynvml", SimpleNamespace(**nvml))
        for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "XBENCH_CUDA_DEMO"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"CUDACXX": str(tmp_path / "nvcc"), **variables}.items():
            monkeypatch.setenv(name, value)
        nvidia_gpus.listed_gpus.cache_clear()

    yield install
    nvidia_gpus.listed_gpus.cache_clear()


def ours(*archs):
    return CUDA.cmake_definitions(list(archs), "npu")["CMAKE_CUDA_ARCHITECTURES"]


def users(capability=None):
    command = " ".join(CUDA.source_command(Path("kernel.cu"), [], capability))
    return re.findall(r"sm_([0-9]+)", command)


@pytest.mark.parametrize(
    ("visible", "order", "built"),
    [
        (None, "FASTEST_FIRST", "86;90"),
        ("2", "PCI_BUS_ID", "90"),
        ("0, 1", "PCI_BUS_ID", "86"),
        ("1,-1,2", "PCI_BUS_ID", "86"),
        ("GPU-2ab", "FASTEST_FIRST", "90"),
        # These numbers are not NVML's, so they could mean any card.
        ("0", "FASTEST_FIRST", "86;90"),
        ("MIG-1234", "PCI_BUS_ID", "86;90"),
    ],
)
def test_our_kernels_are_built_for_the_visible_cards_that_can_run_them(
    machine, visible, order, built
):
    variables = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    machine(75, 86, 120, CUDA_DEVICE_ORDER=order, **variables)
    assert ours() == built


@pytest.mark.parametrize("visible", ["", "-1", "2", "GPU-9", "none,0"])
def test_a_list_that_names_no_card_hides_all(machine, visible):
    machine(90, 90, CUDA_VISIBLE_DEVICES=visible)
    with pytest.raises(Unavailable, match="hides every GPU"):
        require("cuda")


def test_arch_may_name_a_card_that_only_a_users_file_can_use(machine):
    machine(75)
    assert ours("sm_75", "sm_90a") == "90a"
    with pytest.raises(Unavailable, match="sm_80 or later: change --arch"):
        ours("7.5")


def test_a_users_file_is_built_for_the_card_that_it_runs_on(machine):
    machine(61, 75, 90)
    assert (users(75), users(90), users()) == (["75"], ["90"], ["75", "90"])
    with pytest.raises(Unavailable, match="toolkit needs sm_75 or later, and this GPU is sm_61"):
        users(61)


def test_on_a_t4_alone_ours_are_unavailable_and_a_users_file_is_not(machine, tmp_path):
    machine(75)
    require("cuda")
    assert users() == ["75"]
    cause = "Our kernels need sm_80 or later, and this GPU is sm_75"
    done = xbench(
        "build", "native", "--target", "cuda", "--json", env={"PYTHONPATH": f"{ROOT}:{tmp_path}"}
    )
    (outcome,) = json.loads(done.stdout)
    assert (done.returncode, outcome["status"]) == (3, "skipped")
    assert cause in outcome["reason"]


@pytest.mark.parametrize("backend", ["cuda_native", "cuda_launcher"])
def test_the_chosen_card_decides_whether_ours_are_available(machine, backend):
    machine(90, 75)
    card = SimpleNamespace(capability=90)
    context = jobs.context()
    context.devices = SimpleNamespace(sees=lambda vendor: True, of=lambda vendor: card)
    find_backend(backend).require(context)
    card.capability = 75
    with pytest.raises(Unavailable, match="this GPU is sm_75: choose another with --device"):
        find_backend(backend).require(context)
