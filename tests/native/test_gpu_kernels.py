"""The host model's cases on a real GPU: every tiling and alignment, between guard bands."""

import ctypes

import pytest

from tests.native.gpu_model import cases
from tests.native.gpu_model.driver import Driver, KernelCase
from tests.support.kernels import GPU_TARGET
from xbench.toolchain.build import build

pytestmark = pytest.mark.gpu

# Enough rows to saturate the device, which picks other tilings.
LARGE_SHAPES = [
    (4100, 1024),
    (600, 8192),
    (300, 12289),
    (70000, 8),
    (9000, 656),
    (128, 65536),
    (1, 1000003),
]
# The last has more columns than one chunk of the workspace.
LONG_COLUMN_SHAPES = [
    *((1, 2**n, 656) for n in (5, 7, 9, 10, 11, 12, 13, 14, 15)),
    (256, 12, 800),
    (64, 197, 197),
    (4, 1000, 1001),
    (1, 8000, 1001),
    (2, 20000, 256),
    (1, 300000, 8),
    (1, 120000, 656),
    (9, 3100, 7401),
]


@pytest.fixture(scope="module")
def driver():
    return Driver(ctypes.CDLL(str(build(GPU_TARGET).library)), "cuda")


@pytest.mark.parametrize("shape", cases.ROW_SHAPES + cases.WIDE_SHAPES + LARGE_SHAPES, ids=str)
def test_rows(driver, shape):
    for kernel_case in cases.random_cases(
        cases.NORMS + cases.SOFTMAXES, [shape], str(shape), each=2
    ):
        driver.check(kernel_case)


@pytest.mark.parametrize("shape", cases.SERVING_SHAPES + LARGE_SHAPES, ids=str)
def test_serving_forms(driver, shape):
    for kernel_case in cases.serving_cases([shape], str(shape), each=len(cases.SERVING_QUANTS)):
        driver.check(kernel_case)


@pytest.mark.parametrize("shape", cases.COLUMN_SHAPES + LONG_COLUMN_SHAPES, ids=str)
def test_outer_axes(driver, shape):
    for kernel_case in cases.random_cases(cases.SOFTMAXES, [shape], str(shape), each=3):
        driver.check(kernel_case)


@pytest.mark.parametrize(
    "kernel_case",
    cases.ALIGNED + cases.SERVING_ALIGNED,
    ids=lambda case: f"{case.shape}-{case.dtype}",
)
def test_aligned(driver, kernel_case):
    driver.check(kernel_case)


@pytest.mark.parametrize("dtype", cases.DTYPES)
@pytest.mark.parametrize("shape", LONG_COLUMN_SHAPES[:-1], ids=str)
def test_aligned_outer_axes(driver, shape, dtype):
    driver.check(KernelCase("softmax", shape, dtype, {"axis": 1}))


@pytest.mark.parametrize("exact", cases.EXACT, ids=lambda function: function.__name__)
def test_exact_values(driver, exact):
    exact(driver)
