"""A shared library's `xbench_launch`, called on PyTorch's tensors and current stream."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from xbench.backends.base import Backend, Context, Job
from xbench.backends.native import abi, features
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


class _Exports(NamedTuple):
    launch: Callable[[object], int]
    features: list[str]


def _exports_of(library: ctypes.CDLL) -> _Exports:
    names = b""
    if hasattr(library, "xbench_features"):
        library.xbench_features.restype = ctypes.c_char_p
        names = library.xbench_features() or b""
    return _Exports(library.xbench_launch, names.decode(errors="replace").split())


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

        exports = job.context.kept(("launcher", job.label), lambda: self._exports(job))
        if isinstance(exports, Failed):
            raise exports
        features.require_of_launcher(job, exports.features)
        entry, device, size = exports.launch, job.device, abi.workspace_bytes(job)
        workspace = torch.zeros(size, dtype=torch.uint8, device=device.torch_device)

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

    def _exports(self, job: Job) -> _Exports | Failed:
        """A failure is returned and cached, so that a sweep does not recompile for each case."""
        try:
            with job.context.building() as progress:
                return _exports_of(ctypes.CDLL(str(self.library(job, progress))))
        except Failed as failure:
            return failure
        except AttributeError:
            return Failed(
                f'{self.name} does not define `extern "C" int xbench_launch(const xbench_args*)`: '
                "include <xbench.h>, which declares it"
            )
        except OSError as error:
            return Failed(f"{self.name} was compiled but cannot be loaded: {error}")
