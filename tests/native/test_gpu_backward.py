"""The norms' backward on a real GPU: the host model's cases, and larger ones."""

import ctypes
import math

import pytest
import torch

from tests.native.gpu_model import backward
from tests.native.gpu_model.backward import BackwardCase, BackwardDriver
from tests.support.kernels import GPU_TARGET
from xbench.toolchain.build import build

pytestmark = pytest.mark.gpu

# Enough rows for several steps of the persistent kernel, with clusters of every size.
LARGE_SHAPES = [
    *((70001, 8), (40000, 100), (30000, 128), (9000, 768), (4100, 1024), (2050, 2880)),
    *((2048, 4096), (1500, 4099), (1100, 8192), (700, 12288), (600, 12289), (500, 16384)),
    *((300, 32768), (150, 50257), (130, 65536), (70, 131072), (3, 1000003)),
    *((20011, 203), (9001, 1001), (4099, 2050), (1301, 8191), (531, 20001)),
]
REPEATED = [
    BackwardCase("layernorm", 64, 4096, "float32"),
    BackwardCase("layernorm", 4100, 1024, "float32", residual=True),
    BackwardCase("rmsnorm", 2048, 4096, "bfloat16", float32_weights=True),
    BackwardCase("layernorm", 700, 16384, "float16", float32_weights=True),
    BackwardCase("layernorm", 4100, 1001, "bfloat16", residual=True),
]


@pytest.fixture(scope="module")
def driver():
    return BackwardDriver(ctypes.CDLL(str(build(GPU_TARGET).library)), "cuda")


@pytest.mark.parametrize("shape", backward.SHAPES + LARGE_SHAPES, ids=str)
def test_shapes(driver, shape):
    for case in backward.random_cases([shape], str(shape), each=3):
        driver.check(case)


@pytest.mark.parametrize("exact", backward.EXACT, ids=lambda function: function.__name__)
def test_exact_gradients(driver, exact):
    exact(driver)


@pytest.mark.parametrize("case", REPEATED, ids=lambda case: f"{case.rows}x{case.cols}")
def test_replays_repeat_bit_for_bit_on_a_busy_gpu(driver, case):
    expected = driver.check(case)
    tensors = driver.place(case, driver.draw(case))[0]
    args = case.arguments(tensors, driver.workspace)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        args.stream = torch.cuda.current_stream().cuda_stream
        # The second launch starts on the workspace as the first leaves it.
        for _ in range(2):
            assert driver.library.xbench_launch(ctypes.byref(args)) == 0
    other, matrix = torch.cuda.Stream(), torch.randn(2048, 2048, device="cuda")
    torch.cuda.synchronize()
    for replay in range(30):
        # A sum that read its partial sums too early would find these.
        for tensor in (driver.workspace, *(tensors[name] for name in expected)):
            tensor.fill_(math.nan)
        with torch.cuda.stream(other):
            for _ in range(replay % 3):
                torch.mm(matrix, matrix)
        graph.replay()
        for name, tensor in expected.items():
            assert torch.equal(tensors[name], tensor), (name, replay)
    torch.cuda.synchronize()
