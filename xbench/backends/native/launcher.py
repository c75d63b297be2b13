"""A shared library's `xbench_launch`, called on PyTorch's tensors and current stream."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from xbench.backends.base import Backend, Context, Job
from xbench.backends.native import abi
from xbench.errors import Failed, Unsupported
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Tensors
from xbench.toolchain import targets

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice


def vendor_of(target: str) -> str:
    if target == "hip":
        return "nvidia" if os.environ.get("HIP_PLATFORM") == "nvidia" else "amd"
    return {"cuda": "nvidia", "ascendc": "ascend"}.get(target, target)


class Launcher(Backend):
    """The kernels of one of our demos."""

    target: str
    ops: tuple[str, ...] | None = tuple(abi.OPS)

    def device(self, context: Context) -> LiveDevice:
        targets.require(self.target)
        return context.devices.of(vendor_of(self.target))

    def library(self, job: Job, progress: Callable[[str], None]) -> Path:
        from xbench.toolchain.build import build

        return build(self.target, arch=job.context.settings.arch, progress=progress).library

    def kernel(self, job: Job) -> Kernel:
        import torch

        entry = job.context.kept(("launcher", job.label), lambda: self._entry(job))
        if isinstance(entry, Failed):
            raise entry
        device = job.device
        workspace = torch.zeros(abi.WORKSPACE_BYTES, dtype=torch.uint8, device=device.torch_device)

        def bind(operands: Tensors) -> Launch:
            args = abi.pack(job, operands, workspace.data_ptr())
            reference = ctypes.byref(args)

            def launch(_alive: object = workspace) -> None:
                args.stream = device.stream()
                if status := entry(reference):
                    if status == abi.UNSUPPORTED:
                        raise Unsupported("Its xbench_launch returned XBENCH_UNSUPPORTED.")
                    raise Failed(f"xbench_launch returned the error code {status}")

            return launch

        return Kernel(bind, buffers=tuple(job.op_case.outputs))

    def _entry(self, job: Job) -> Callable[[object], int] | Failed:
        """A failure is returned and cached, so that a sweep does not recompile for each case."""
        try:
            with job.context.building() as progress:
                return ctypes.CDLL(str(self.library(job, progress))).xbench_launch
        except Failed as failure:
            return failure
        except AttributeError:
            return Failed(
                f'{self.name} does not define `extern "C" int xbench_launch(const xbench_args*)`: '
                "include <xbench.h>, which declares it"
            )
        except OSError as error:
            return Failed(f"{self.name} was compiled but cannot be loaded: {error}")
