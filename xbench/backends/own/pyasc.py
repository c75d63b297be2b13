"""`pyasc`: our rmsnorm in Huawei's Python language for Ascend C."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from xbench.backends.base import Backend, Context, Job
from xbench.backends.libraries.limits import refuse_forms
from xbench.errors import Unavailable, Unsupported
from xbench.measure.session import Kernel, Session
from xbench.schema.case import SERVING_FORMS
from xbench.toolchain import targets
from xbench.toolchain.targets.ascendc import chosen_chip
from xbench.user_code import describe

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice

# pyasc's offsets are 32 bits and signed, and a loop's counter may pass the end by one step.
_MAX_ELEMENTS = 2**31 - 2**16
_VECTOR_CORES_PER_AI_CORE = 2


class Pyasc(Backend):
    def require(self, context: Context) -> None:
        targets.require("ascendc", run_mode=context.settings.run_mode)
        if not _simulates(context):
            context.devices.of("ascend")
        self.import_library()

    def device(self, context: Context) -> LiveDevice:
        self.require(context)
        _vector_cores(context)
        if not _simulates(context):
            return context.devices.of("ascend")
        chip = chosen_chip(_archs(context))
        return context.devices.of_demo("ascend", f"{chip} (simulated)", emulated=True)

    def prepare(self, job: Job) -> Session:
        from xbench.backends.own.pyasc_kernels.launch import HostTimedSession

        cache = job.context.settings.cache
        return HostTimedSession(self.kernel(job), job.op_case, job.device, cache)

    def kernel(self, job: Job) -> Kernel:
        from xbench.backends.own.pyasc_kernels.launch import rmsnorm_binder

        refuse_forms(job, "quant")
        for name in job.case.stated.keys() & SERVING_FORMS.keys():
            raise Unsupported(f"Its rmsnorm has no {job.op.flag_of(name)}.")
        if job.case.dtype == "bfloat16":
            raise Unsupported("pyasc has no bfloat16.")
        if job.case.elements > _MAX_ELEMENTS:
            raise Unsupported(f"pyasc addresses at most {_MAX_ELEMENTS} elements.")
        bind = rmsnorm_binder(job, _vector_cores(job.context))
        outputs = tuple(job.op_case.outputs)
        return Kernel(bind, buffers=outputs, emulated=_simulates(job.context))


def _simulates(context: Context) -> bool:
    return context.settings.run_mode == "sim"


def _archs(context: Context) -> list[str]:
    return targets.archs_for(targets.find_target("ascendc"), context.settings.arch)


def _vector_cores(context: Context) -> int:
    """Starts pyasc's runtime, once: choosing its device a second time would reset the device."""
    return context.kept("pyasc", lambda: _start(context))


def _start(context: Context) -> int:
    config = importlib.import_module("asc.runtime.config")
    runtime = importlib.import_module("asc.lib.runtime")
    chip, simulates = chosen_chip(_archs(context)), _simulates(context)
    # On a device, pyasc detects the chip, and checks it against --arch if that names one.
    platform = config.Platform(chip) if simulates or _archs(context) else None
    backend = config.Backend.Model if simulates else config.Backend.NPU
    try:
        with context.building() as progress:
            progress("Starting pyasc, which builds its runtime once")
            index = 0 if simulates else context.devices.index("ascend")
            config.set_platform(backend, platform, index)
        ai_cores = runtime.device_info(
            runtime.DeviceModuleType.RT_MODULE_TYPE_AICORE,
            runtime.DeviceInfoType.INFO_TYPE_CORE_NUM,
        )
    except Exception as error:
        fix = "Source CANN's set_env.sh, and check --arch"
        if simulates:
            fix = f"Put $ASCEND_HOME_PATH/tools/simulator/{chip}/lib first in LD_LIBRARY_PATH"
        raise Unavailable(f"pyasc's runtime did not start ({describe(error)}). {fix}.") from None
    return int(ai_cores) * _VECTOR_CORES_PER_AI_CORE


BACKENDS = [
    Pyasc(
        name="pyasc",
        description="our rmsnorm in pyasc",
        ops=("rmsnorm",),
        vendors=("ascend",),
        verified="emulated",
        module="asc",
        package="pyasc",
    )
]
