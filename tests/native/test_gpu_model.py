"""The unchanged GPU kernels on a host model: the only test that runs 64-wide wavefronts."""

import ctypes
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from tests.native.gpu_model import cases
from tests.native.gpu_model.driver import Driver, KernelCase, arguments
from xbench.ops.registry import find_op
from xbench.toolchain.programs import host_compiler

MODEL = Path(__file__).parent / "gpu_model"
NATIVE = Path(__file__).parents[2] / "native"
# Warp width, SM count, the largest cluster, and shared memory per block in a cooperative launch.
# With few SMs, small shapes get the kernels of large problems.
DEVICES = {"clusters": (32, 132, 16, 0), "small": (32, 2, 8, 104 << 10), "wave64": (64, 4, 1, 0)}
# For these, the tests only check the grids and run no kernel.
REAL_GPUS = {
    "H200": (32, 132, 16, 227 << 10),
    "A100": (32, 108, 1, 163 << 10),
    "L4": (32, 58, 1, 99 << 10),
    "MI300X": (64, 304, 1, 0),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu_model")
    patterns = ("norm_*.cu", "softmax_*.cu", "launch.cu", "plan_*.cpp")
    sources = [path for pattern in patterns for path in sorted((NATIVE / "gpu").glob(pattern))]
    sources += MODEL.glob("*.cpp")
    # The fortified longjmp refuses to change stacks.
    flags = ["-std=c++17", "-Og", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-shared", "-fPIC"]
    flags += ["-fvisibility=hidden", f"-I{MODEL}", f"-I{NATIVE}", f"-I{NATIVE / 'include'}"]

    def build(*args):
        subprocess.run([*host_compiler(), *flags, *args], cwd=folder, check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda source: build("-c", "-xc++", source), sources))
    build(*folder.glob("*.o"), "-o", "model.so")
    return ctypes.CDLL(str(folder / "model.so"))


def on_model(library, device):
    def before_launch(tensors, args):
        library.model_reset(*device, False)
        for tensor in tensors:
            address = ctypes.c_void_p(tensor.data_ptr())
            library.model_add_tensor(address, ctypes.c_size_t(tensor.nbytes))

    return Driver(library, "cpu", before_launch)


@pytest.fixture(params=DEVICES)
def name(request):
    return request.param


@pytest.fixture
def driver(library, name):
    return on_model(library, DEVICES[name])


def cases_on(name):
    # Each device takes a third of the norms' forms.
    forms = cases.NORMS[list(DEVICES).index(name) :: 3] + cases.SOFTMAXES
    yield from cases.random_cases(forms, cases.ROW_SHAPES, name, each=1)
    yield from cases.random_cases(
        cases.NORMS[6::5] + cases.SOFTMAXES, cases.WIDE_SHAPES, name, each=1
    )
    yield from cases.random_cases(cases.SOFTMAXES, cases.COLUMN_SHAPES, name, each=1)
    yield from cases.ALIGNED


def test_cases(driver, name):
    for kernel_case in cases_on(name):
        driver.check(kernel_case)


def test_the_cases_cover_every_tiling(library):
    reached = set()
    for name, device in DEVICES.items():

        def plan_only(_, args, device=device):
            library.model_reset(*device, True)
            reached.add(library.model_kernel_of(ctypes.byref(args)))

        driver = Driver(library, "cpu", plan_only)
        for kernel_case in cases_on(name):
            driver.run(kernel_case, {})
    assert reached == set(range(library.model_kernel_count()))


@pytest.mark.parametrize("exact", cases.EXACT, ids=lambda function: function.__name__)
def test_exact_values(driver, exact):
    exact(driver)


@pytest.mark.parametrize("gpu", [*DEVICES, *REAL_GPUS])
def test_any_shape_gets_a_grid_that_the_device_can_run(library, gpu):
    rng = random.Random(gpu)
    library.model_reset(*(DEVICES | REAL_GPUS)[gpu], True)
    memory = torch.zeros(64, dtype=torch.uint8)
    for _ in range(3000):
        op_name, params = rng.choice(cases.NORMS + 6 * cases.SOFTMAXES)
        axes = 3 if "softmax" in op_name and rng.random() < 0.5 else 2
        bits = [rng.uniform(0, 24) for _ in range(axes)]
        shrink = min(1, 34 / sum(bits))
        shape = [int(2 ** (b * shrink)) for b in bits]
        shape[-1] *= rng.choice((1, 8))
        op = find_op(op_name)
        case = op.case(
            shape, rng.choice(cases.DTYPES), {**params, **({"axis": 1} if axes == 3 else {})}
        )
        tensors = dict.fromkeys([*op.inputs(case), *op.outputs(case)], memory)
        assert library.xbench_launch(ctypes.byref(arguments(op, case, tensors, memory))) == 0, case


def test_a_missing_tensor_is_refused(library):
    op = find_op("layernorm")
    memory = torch.zeros(64, dtype=torch.uint8)
    tensors = dict.fromkeys(["x", "weight", "y"], memory)
    args = arguments(op, op.case((1, 8), "float16", {}), tensors, memory)
    assert library.xbench_launch(ctypes.byref(args)) == -1


def test_a_row_too_wide_for_a_cluster(library):
    driver = on_model(library, DEVICES["small"])
    driver.check(KernelCase("layernorm", (1, 1_000_003), "float16", {}))


def test_the_model_refuses_an_out_of_bounds_vector(library, capfd):
    driver = Driver(library, "cpu", lambda *_: library.model_reset(*DEVICES["small"], False))
    with pytest.raises(AssertionError):
        driver.check(KernelCase("softmax", (2, 64), "float16", {}))
    assert "a vector outside every tensor" in capfd.readouterr().err
