"""The real pyasc lowers our kernel, and what it emits runs on the host model, under the harness."""

import importlib
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import xbench
from tests.support import jobs
from tests.support.cann import PYASC, succeed
from tests.support.needs import needs
from xbench.backends.own.pyasc import BACKENDS
from xbench.errors import Unavailable, Unsupported
from xbench.measure import advice

MAIN = Path(__file__).with_name("pyasc_main.h")
SIMULATED = {"run_mode": "sim", "threads": 1}


@pytest.fixture(scope="module")
def runtime(toolkit, tmp_path_factory):
    """pyasc, with the host model for what needs CANN: its compiler, launcher and device."""
    needs(PYASC.is_dir(), "the unpacked pyasc wheel")
    folder = tmp_path_factory.mktemp("pyasc")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(PYASC)
        patch.setenv("PYASC_HOME", str(folder))
        patch.setenv("ASCEND_HOME_PATH", str(toolkit.home))
        kernel = importlib.import_module("xbench.backends.own.pyasc_kernels.rmsnorm").rmsnorm
        patch.setattr(kernel, "compiler", compiler_for(toolkit, folder))
        patch.setattr(kernel, "launcher", launcher_for(folder))
        runtime = importlib.import_module("asc.lib.runtime")
        answers = {
            "is_available": True,
            "set_device": None,
            "current_platform": "Ascend910B3",
            "device_info": 20,
        }
        for name, answer in answers.items():
            real = getattr(runtime, name)
            patch.setattr(runtime, name, mock.create_autospec(real, return_value=answer))
        yield runtime
    # Other tests must again find that it is not installed.
    for name in list(sys.modules):
        if name.partition(".")[0] == "asc":
            del sys.modules[name]


def compiler_for(toolkit, folder):
    class Compiler(importlib.import_module("asc.runtime.compiler").Compiler):
        def __init__(self, options):
            self.options, self.dump_dir, self.enable_debug = options, None, False

        def run_compilation(self, source, kernel_args):
            path = folder / f"kernel{len(list(folder.glob('*.cpp')))}.cpp"
            main = "int main(int argc, char** argv) { return run_kernel(rmsnorm, argc, argv); }"
            path.write_text(f'{source}\n#include "{MAIN}"\n{main}\n')
            return toolkit.program(path.with_suffix(""), path, flags=["-Wno-unused-variable"])

    return Compiler


def launcher_for(folder):
    class Launcher:
        def __init__(self, options):
            self.cores = options.core_num

        def run(self, program, name, arguments):
            # pyasc adds the address of the cores' signals.
            arguments = [*arguments, torch.zeros(8, dtype=torch.uint8)]
            words = [None if torch.is_tensor(it) else str(it) for it in arguments]
            tensors = {}
            for place, argument in enumerate(arguments):
                if torch.is_tensor(argument):
                    words[place] = folder / f"{place}.bin"
                    tensors[words[place]] = argument.view(-1).view(torch.uint8).numpy()
                    tensors[words[place]].tofile(words[place])
            succeed(program, str(self.cores), *words)
            for path, data in tensors.items():
                data[:] = memoryview(path.read_bytes())

    return Launcher


@pytest.mark.parametrize(
    ("dtype", "residual", "rstd"),
    [("half", False, False), ("half", True, True), ("float", True, False), ("float", False, True)],
)
def test_every_form_on_the_hard_shapes(runtime, dtype, residual, rstd):
    # 6656 and 9344 are the widest rows that are read once, in float32 and in float16.
    shapes = [(3, 1), (43, 10), (3, 1001), (2, 6656), (2, 9344), (2, 9345), (0, 4096)]
    forms = {"residual": residual, "rstd": rstd}
    report = xbench.compare("rmsnorm", [BACKENDS[0]], shapes, dtype, **forms, **SIMULATED)
    assert [(row.status, row.reason, row.timing) for row in report.results] == [
        ("ok", None, None)
    ] * len(shapes)


def test_a_very_wide_row(runtime):
    jobs.check("pyasc", "rmsnorm", (1, 1_000_003), "float32")


def test_exact_values(runtime):
    x = torch.full((2, 1001), 300.0).half()
    (outputs,) = jobs.run("pyasc", "rmsnorm", {"x": x, "weight": x[0] / 300})
    assert (outputs["y"] == 1).all()
    x = torch.full((2, 10), 0.001)
    (outputs,) = jobs.run("pyasc", "rmsnorm", {"x": x, "weight": torch.ones(10)})
    torch.testing.assert_close(outputs["y"], torch.full((2, 10), 0.70711), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("arch", "chip"), [(None, "Ascend910B4"), ("sm_90,Ascend910B1", "Ascend910B1")]
)
def test_arch_picks_the_simulated_chip(runtime, arch, chip):
    report = xbench.compare("rmsnorm", [BACKENDS[0]], (2, 8), arch=arch, **SIMULATED)
    assert (runtime.is_model(), runtime.get_soc_version().value) == (True, chip)
    assert [device.name for device in report.devices.values()] == [f"{chip} (simulated)"]


def test_on_a_device_arch_must_be_the_devices_own(runtime):
    def prepare(arch):
        job = jobs.cpu_job("rmsnorm", (2, 8), "float16")
        job.context.settings = job.context.settings.model_copy(update={"arch": arch})
        return BACKENDS[0].prepare(job)

    prepare(None)
    assert (runtime.is_model(), runtime.get_soc_version().value) == (False, "Ascend910B3")
    with pytest.raises(Unavailable, match=r"Ascend910B3.*check --arch"):
        prepare("Ascend910B4")


def test_a_timed_row_says_that_it_includes_the_host(runtime):
    with BACKENDS[0].prepare(jobs.cpu_job("rmsnorm", (2, 8), "float16")) as session:
        session._timer.warnings[advice.EVENTS] = None
        (warning,) = session.method().warnings
    assert warning.startswith("Its time includes the host's: on every call pyasc")


@pytest.mark.parametrize(
    ("shape", "dtype", "params", "words"),
    [
        ((2, 8), "bfloat16", {}, "no bfloat16"),
        ((2, 8), "float16", {"quant": "dynamic"}, "no dynamic int8 quantisation"),
        ((175000, 12288), "float16", {}, "addresses at most"),
    ],
)
def test_what_it_lacks_is_unsupported(runtime, shape, dtype, params, words):
    with pytest.raises(Unsupported, match=words):
        BACKENDS[0].prepare(jobs.cpu_job("rmsnorm", shape, dtype, **params))


def test_a_simulator_that_does_not_load_names_the_cure(runtime):
    with mock.patch.object(runtime, "is_available", return_value=False):
        (row,) = xbench.compare("rmsnorm", [BACKENDS[0]], (2, 8), **SIMULATED).results
    assert row.status == "unavailable"
    assert "tools/simulator/Ascend910B4/lib first in LD_LIBRARY_PATH" in row.reason
