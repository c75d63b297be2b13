"""The host model's trials on a real GPU: every tiling and alignment, between guard bands."""

import ctypes

import pytest

from tests.native.gpu_model import trials as t
from tests.native.gpu_model.driver import Driver, Trial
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
# The last has more columns than one slab of the workspace.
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


@pytest.mark.parametrize("shape", t.ROW_SHAPES + t.WIDE_SHAPES + LARGE_SHAPES, ids=str)
def test_rows(driver, shape):
    for trial in t.trials(t.NORMS + t.SOFTMAXES, [shape], str(shape), each=2):
        driver.check(trial)


@pytest.mark.parametrize("shape", t.COLUMN_SHAPES + LONG_COLUMN_SHAPES, ids=str)
def test_outer_axes(driver, shape):
    for trial in t.trials(t.SOFTMAXES, [shape], str(shape), each=3):
        driver.check(trial)


@pytest.mark.parametrize("trial", t.ALIGNED, ids=lambda trial: f"{trial.shape}-{trial.dtype}")
def test_aligned(driver, trial):
    driver.check(trial)


@pytest.mark.parametrize("dtype", t.DTYPES)
@pytest.mark.parametrize("shape", LONG_COLUMN_SHAPES[:-1], ids=str)
def test_aligned_outer_axes(driver, shape, dtype):
    driver.check(Trial("softmax", shape, dtype, {"axis": 1}))


@pytest.mark.parametrize("exact", t.EXACT, ids=lambda function: function.__name__)
def test_exact_values(driver, exact):
    exact(driver)
