"""The CPU launcher as a library in someone else's process."""

import ctypes
import errno
import multiprocessing
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from xbench.backends.native import abi
from xbench.toolchain.build import build

SOFTMAX, UNSUPPORTED = 3, -1


class Args(ctypes.Structure):
    """xbench_args, as far as a softmax needs."""

    _fields_ = (
        *((name, ctypes.c_int32) for name in ["struct_bytes", "op", "dtype", "quant"]),
        *((name, ctypes.c_int64) for name in ["rows", "cols", "inner"]),
        ("parameters", ctypes.c_float * 3),
        ("threads", ctypes.c_int32),
        ("x", ctypes.c_void_p),
        ("other_inputs", ctypes.c_void_p * 5),
        ("y", ctypes.c_void_p),
        ("rest", ctypes.c_void_p * 13),
    )


@pytest.fixture(scope="module")
def library():
    return ctypes.CDLL(str(build("cpu").library))


def softmax_is_right(library, shape, threads, offset=0, repeats=1):
    x = np.random.default_rng(offset).standard_normal(np.prod(shape) + offset, np.float32)
    y = np.zeros(x.size + 1, np.float32)
    args = Args(ctypes.sizeof(Args), SOFTMAX, 0, 0, *shape, threads=threads)
    args.x, args.y = x[offset:].ctypes.data, y[offset:].ctypes.data
    exps = np.exp(x[offset:].reshape(shape).astype(np.float64))
    expected = np.pad((exps / exps.sum(1, keepdims=True)).ravel(), (offset, 1))
    for _ in range(repeats):
        y[:] = 0
        if library.xbench_launch(ctypes.byref(args)) or not np.allclose(y, expected, 1e-5, 0):
            return False
    return True


def test_it_exports_only_the_interface():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", build("cpu").library])
    assert listing.split()[2::3] == [b"xbench_features", b"xbench_launch"]


@pytest.mark.parametrize(("op", "dtype"), [(0, 0), (7, 0), (SOFTMAX, 3)])
def test_what_it_does_not_know_is_unsupported(library, op, dtype):
    args = Args(ctypes.sizeof(Args), op, dtype, 0, 1, 1, 1)
    assert library.xbench_launch(ctypes.byref(args)) == UNSUPPORTED


@pytest.mark.parametrize("struct_bytes", [0, ctypes.sizeof(Args), abi.Args.quant_dtype.offset])
def test_what_follows_an_older_callers_arguments_is_not_read(library, struct_bytes):
    x, weight, y = np.full((2, 4), 3, np.float32), np.ones(4, np.float32), np.zeros(8, np.float32)
    args = abi.Args(struct_bytes, abi.OPS["rmsnorm"], 0, 0, 2, 4, 1, weight_offset=5, row_stride=1)
    args.x, args.weight, args.y = x.ctypes.data, weight.ctypes.data, y.ctypes.data
    assert library.xbench_launch(ctypes.byref(args)) == 0
    assert y.tolist() == pytest.approx([1] * 8)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"quant": 5}, UNSUPPORTED),
        ({"quant": 4, "group": 0}, UNSUPPORTED),
        ({"quant": 4, "group": 32}, UNSUPPORTED),
        ({"quant": 1, "quant_dtype": 2}, UNSUPPORTED),
        ({"row_stride": 47}, errno.EINVAL),
    ],
)
def test_a_bad_form_is_refused_before_any_tensor_is_touched(library, fields, status):
    args = abi.Args(ctypes.sizeof(abi.Args), abi.OPS["rmsnorm"], rows=2, cols=48, inner=1, **fields)
    assert library.xbench_launch(ctypes.byref(args)) == status


@pytest.mark.parametrize("shape", [(1200, 4096, 1), (3, 5, 7)])
def test_tensors_aligned_only_to_their_elements(library, shape):
    assert softmax_is_right(library, shape, threads=2, offset=1)


def test_callers_on_several_threads_with_more_threads_than_cores(library):
    def call(threads):
        return softmax_is_right(library, (64, 1100, 1), threads, repeats=100)

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(call, [0, 2, 7, 16]))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_launch(library):
    def child():
        assert softmax_is_right(library, (64, 1100, 1), threads=4)

    child()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert process.exitcode == 0
