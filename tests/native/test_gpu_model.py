"""The unchanged GPU kernels on a host model: the only run that 64-wide wavefronts get."""

import ctypes
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from tests.native.gpu_model import trials as t
from tests.native.gpu_model.driver import Driver, Trial, arguments
from xbench.ops.registry import find_op
from xbench.toolchain.programs import host_compiler

MODEL = Path(__file__).parent / "gpu_model"
NATIVE = Path(__file__).parents[2] / "native"
# Warp width, processors, the largest cluster and the bytes for parking. Few processors make small
# shapes count as large.
DEVICES = {"clusters": (32, 132, 16, 0), "small": (32, 2, 8, 104 << 10), "wave64": (64, 4, 1, 0)}
# These only plan.
CARDS = {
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

    def build(*words):
        subprocess.run([*host_compiler(), *flags, *words], cwd=folder, check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda source: build("-c", "-xc++", source), sources))
    build(*folder.glob("*.o"), "-o", "model.so")
    return ctypes.CDLL(str(folder / "model.so"))


def on_model(library, device):
    def announce(tensors, args):
        library.model_reset(*device, False)
        for tensor in tensors:
            address = ctypes.c_void_p(tensor.data_ptr())
            library.model_add_tensor(address, ctypes.c_size_t(tensor.nbytes))

    return Driver(library, "cpu", announce)


@pytest.fixture(params=DEVICES)
def name(request):
    return request.param


@pytest.fixture
def driver(library, name):
    return on_model(library, DEVICES[name])


def trials_on(name):
    # Each device takes a third of the norms' forms.
    forms = t.NORMS[list(DEVICES).index(name) :: 3] + t.SOFTMAXES
    yield from t.trials(forms, t.ROW_SHAPES, name, each=1)
    yield from t.trials(t.NORMS[6::5] + t.SOFTMAXES, t.WIDE_SHAPES, name, each=1)
    yield from t.trials(t.SOFTMAXES, t.COLUMN_SHAPES, name, each=1)
    yield from t.ALIGNED


def test_trials(driver, name):
    for trial in trials_on(name):
        driver.check(trial)


def test_the_trials_reach_every_tiling(library):
    reached = set()
    for name, device in DEVICES.items():

        def plan_only(_, args, device=device):
            library.model_reset(*device, True)
            reached.add(library.model_kernel_of(ctypes.byref(args)))

        driver = Driver(library, "cpu", plan_only)
        for trial in trials_on(name):
            driver.run(trial, {})
    assert reached == set(range(library.model_kernel_count()))


@pytest.mark.parametrize("exact", t.EXACT, ids=lambda function: function.__name__)
def test_exact_values(driver, exact):
    exact(driver)


@pytest.mark.parametrize("card", [*DEVICES, *CARDS])
def test_any_shape_gets_a_grid_that_the_device_can_run(library, card):
    rng = random.Random(card)
    library.model_reset(*(DEVICES | CARDS)[card], True)
    memory = torch.zeros(64, dtype=torch.uint8)
    for _ in range(3000):
        op_name, params = rng.choice(t.NORMS + 6 * t.SOFTMAXES)
        axes = 3 if "softmax" in op_name and rng.random() < 0.5 else 2
        bits = [rng.uniform(0, 24) for _ in range(axes)]
        shrink = min(1, 34 / sum(bits))
        shape = [int(2 ** (b * shrink)) for b in bits]
        shape[-1] *= rng.choice((1, 8))
        op = find_op(op_name)
        case = op.case(
            shape, rng.choice(t.DTYPES), {**params, **({"axis": 1} if axes == 3 else {})}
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
    on_model(library, DEVICES["small"]).check(Trial("layernorm", (1, 1_000_003), "float16", {}))


def test_the_model_refuses_a_stray_vector(library, capfd):
    driver = Driver(library, "cpu", lambda *_: library.model_reset(*DEVICES["small"], False))
    with pytest.raises(AssertionError):
        driver.check(Trial("softmax", (2, 64), "float16", {}))
    assert "a vector outside every tensor" in capfd.readouterr().err
