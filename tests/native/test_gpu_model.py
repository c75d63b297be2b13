"""The unchanged GPU kernels on a host model: the only test that runs 64-wide wavefronts."""

import ctypes
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from tests.native.gpu_model import backward, cases
from tests.native.gpu_model.driver import Driver, KernelCase, arguments
from xbench.backends.native import abi
from xbench.dtypes import FP8, FP8_FNUZ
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

    return Driver(library, "cpu", before_launch, FP8_FNUZ if device[0] == 64 else FP8)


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
    yield from cases.ALIGNED + cases.SERVING_ALIGNED
    yield from cases.serving_cases(cases.SERVING_SHAPES, name, each=4)


def test_cases(driver, name):
    for kernel_case in cases_on(name):
        driver.check(kernel_case)


def test_the_cases_cover_every_tiling(library):
    reached = set()
    for name, device in DEVICES.items():

        def plan_only(_, args, device=device):
            library.model_reset(*device, True)
            reached.add(library.model_kernel_of(ctypes.byref(args)))

        driver = on_model(library, device)
        driver.before_launch = plan_only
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


@pytest.mark.parametrize("gpu", [*DEVICES, *REAL_GPUS])
def test_any_serving_form_gets_a_grid_that_the_device_can_run(library, gpu):
    rng, device = random.Random(gpu), (DEVICES | REAL_GPUS)[gpu]
    codes = torch.zeros(64, dtype=on_model(library, device).fp8)
    library.model_reset(*device, True)
    memory = torch.zeros(64, dtype=torch.uint8)
    for _ in range(1000):
        rows, width = int(2 ** rng.uniform(0, 18)), int(2 ** rng.uniform(0, 10))
        shape = (rows, width * rng.choice((1, 16, 128, 1024) if rows < 2**14 else (1, 16)))
        drawn = cases.serving_case(rng, shape, rng.choice([*cases.SERVING_QUANTS, {}, {}]))
        op, case = find_op(drawn.op), drawn.case
        tensors = dict.fromkeys([*op.inputs(case), *op.outputs(case)], memory)
        if case.params["quant_dtype"] == "fp8":
            tensors["y"] = codes
        assert library.xbench_launch(ctypes.byref(arguments(op, case, tensors, memory))) == 0, case


@pytest.mark.parametrize(
    "wrong",
    [
        *({"group": group} for group in (0, 8, 48, 256)),
        *({"row_stride": stride} for stride in (-1, 383, 2**33)),
        *({"quant_dtype": code} for code in (abi.QUANT_DTYPES[FP8_FNUZ], 3)),
        {"quant": abi.QUANTS["static"]},
        {"quant": 5},
        {"y_scale": None},
    ],
    ids=str,
)
def test_a_wrong_serving_form_is_refused(library, wrong):
    op, memory = find_op("rmsnorm"), torch.zeros(64, dtype=torch.uint8)
    tensors = dict.fromkeys(["x", "weight", "y", "y_scale"], memory)
    args = arguments(op, op.case((1, 384), "float16", {"quant": "group"}), tensors, memory)
    library.model_reset(*DEVICES["small"], True)
    assert library.xbench_launch(ctypes.byref(args)) == 0
    for field, value in wrong.items():
        setattr(args, field, value)
    assert library.xbench_launch(ctypes.byref(args)) == abi.UNSUPPORTED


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


def backward_on_model(library, device):
    add_tensors = on_model(library, device).before_launch

    def before_launch(tensors, args):
        add_tensors(tensors, args)
        size = ctypes.c_size_t(args.workspace_bytes)
        library.model_add_partials(ctypes.c_void_p(args.workspace), size)

    return backward.BackwardDriver(library, "cpu", before_launch)


def test_backward_cases(library, name):
    driver = backward_on_model(library, DEVICES[name])
    for case in backward.random_cases(backward.SHAPES, name, each=1):
        driver.check(case)


def test_the_backward_cases_cover_every_tiling(library):
    memory = torch.zeros(1 << 20)
    reached = {name: set() for name in DEVICES}
    for name, device in DEVICES.items():
        library.model_reset(*device, True)
        driver = backward.BackwardDriver(library, "cpu")
        for case in backward.random_cases(backward.SHAPES, name, each=1):
            found = (ctypes.c_int * 3)()
            args = case.arguments(driver.place(case, {})[0], memory)
            library.model_backward_kernels(ctypes.byref(args), found)
            reached[name].add(tuple(found))
    tilings = {-1, *range(library.model_backward_tiling_count())}
    for kernels in (reached["clusters"] | reached["small"], reached["wave64"]):
        assert {tiling for tiling, _, _ in kernels} == tilings
        assert {vectors for tiling, _, vectors in kernels if tiling < 0} == {0, 1}
    assert {vectors for _, clusters, vectors in reached["small"] if clusters} == {0, 1}


@pytest.mark.parametrize("exact", backward.EXACT, ids=lambda function: function.__name__)
def test_exact_gradients(library, name, exact):
    exact(backward_on_model(library, DEVICES[name]))


@pytest.mark.parametrize("floats", [0, 700, 1500])
def test_a_backward_stays_inside_a_small_workspace(library, floats):
    driver = backward_on_model(library, DEVICES["wave64"])
    whole = driver.workspace[:8192]
    driver.workspace = whole[:floats]
    driver.check(backward.BackwardCase("layernorm", 700, 264, "float32"))
    assert whole[floats:].isnan().all()


@pytest.mark.parametrize("gpu", [*DEVICES, *REAL_GPUS])
def test_any_backward_gets_grids_that_the_device_can_run(library, gpu):
    rng = random.Random(gpu)
    library.model_reset(*(DEVICES | REAL_GPUS)[gpu], True)
    memory = torch.empty(abi.BACKWARD_WORKSPACE_BYTES, dtype=torch.uint8)
    for _ in range(3000):
        bits = [rng.uniform(0, 24) for _ in range(2)]
        rows, cols = (int(2 ** (b * min(1, 30 / sum(bits)))) for b in bits)
        op, dtype = rng.choice(backward.OPS), rng.choice(backward.DTYPES)
        case = backward.BackwardCase(op, rows, cols * rng.choice((1, 8)), dtype)
        args = case.arguments(dict.fromkeys(case.operands(), memory), memory)
        assert library.xbench_launch(ctypes.byref(args)) == 0, case


def test_a_backward_with_a_missing_tensor_or_a_bad_field_is_refused(library):
    library.model_reset(*DEVICES["small"], True)
    memory = torch.zeros(64, dtype=torch.uint8)
    case = backward.BackwardCase("layernorm", 2, 8, "float16")

    def status(**changes):
        args = case.arguments(dict.fromkeys(case.operands(), memory), memory)
        for field, value in changes.items():
            setattr(args, field, value)
        return library.xbench_launch(ctypes.byref(args))

    assert status() == 0
    for name in case.operands():
        assert status(**{name: None}) == abi.UNSUPPORTED, name
    # An older caller's struct ends before the gradients.
    bad = {"struct_bytes": abi.Args.quant_dtype.offset, "row_stride": 7, "quant": 1, "inner": 2}
    for field, value in (bad | {"rows": 1 << 31, "dtype": 9}).items():
        assert status(**{field: value}) == abi.UNSUPPORTED, field
