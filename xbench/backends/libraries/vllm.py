"""`vllm`: vLLM's RMSNorm layer, set up as its engine does when it runs eagerly."""

from __future__ import annotations

import functools
import importlib
import os
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Context, Job
from xbench.backends.libraries.library import Library
from xbench.backends.libraries.limits import refuse_empty
from xbench.errors import Unavailable
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Tensors

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice

_LAYERS = "vllm.model_executor.layers.layernorm"
_NO_COMPILATION = 0


class Vllm(Library):
    forms = {"rmsnorm": ("residual",)}

    def device(self, context: Context) -> LiveDevice:
        device = super().device(context)
        built_for = importlib.import_module("vllm.platforms").current_platform.device_type
        if built_for != device.torch_device.type:
            raise Unavailable(
                f"This vLLM runs on {built_for or 'no device here'}, not {device.torch_device.type}"
                ": change --device, or install the build for this device."
            )
        return device

    def kernel_of_form(self, job: Job) -> Kernel:
        refuse_empty(job)
        settings = importlib.import_module("vllm.config")
        config = job.context.kept("vllm", lambda: _eager_config(settings, job.context))
        width, params = job.case.shape[-1], job.case.params
        names = ("x", "residual") if params["residual"] else ("x",)

        def bind(operands: Tensors) -> Launch:
            with settings.set_current_vllm_config(config):
                layer = importlib.import_module(_LAYERS).RMSNorm(width, eps=float(params["eps"]))
            # A layer for each copy, on that copy's own memory, so that the weights rotate too.
            layer.weight.requires_grad_(False).data = operands["weight"]
            rows = [operands[name].view(-1, width) for name in names]
            return functools.partial(_forward, layer, rows, job.case.shape)

        return Kernel(bind, in_place=bool(params["residual"]))


def _eager_config(settings: Any, context: Context) -> Any:
    """By default the layer runs plain PyTorch steps, for the engine's torch.compile to fuse."""
    compilation = settings.CompilationConfig(mode=_NO_COMPILATION, custom_ops=["all"])
    # VllmConfig sets environment variables, which would also affect the torch_compile backend.
    environment = dict(os.environ)
    try:
        config = settings.VllmConfig(compilation_config=compilation)
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
    # Newer releases choose the kernel on each call, from a list that their worker installs.
    priorities = getattr(getattr(config, "kernel_config", None), "ir_op_priority", None)
    if priorities is not None:
        context.kept("vllm priorities", priorities.set_priority)
    return config


def _forward(layer: Any, rows: list[Any], shape: tuple[int, ...]) -> object:
    result = layer(*rows)
    return result.view(shape) if len(rows) == 1 else [each.view(shape) for each in result]


BACKENDS = [
    Vllm(
        name="vllm",
        description="vLLM's RMSNorm layer",
        ops=("rmsnorm",),
        vendors=("nvidia", "amd", "cpu"),
        verified="api",
        module=_LAYERS,
        package="vllm",
    )
]
