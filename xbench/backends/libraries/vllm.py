"""`vllm`: vLLM's layers, set up as an eager engine's are, or else its kernel library alone."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Context, Job
from xbench.backends.libraries import limits
from xbench.backends.libraries.library import Library, quantisation
from xbench.backends.libraries.operands import MAKES_TABLE, as_one_request, direct, named
from xbench.errors import Unavailable, Unsupported
from xbench.measure.session import Kernel, Launch
from xbench.ops.builtin.quantise import FLOORS_SCALE
from xbench.ops.interface import Tensors
from xbench.schema.case import Case
from xbench.user_code import describe

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice

_LAYERS = "vllm.model_executor.layers"
_LIBRARY_FILE = "_C_stable_libtorch.abi3.so"
_LAYER, _LIBRARY = "layer", "kernel library"
_NO_COMPILATION = 0
_QUANTISATIONS = ("static fp8", "dynamic fp8", "dynamic int8", "group fp8", "group int8")


class Vllm(Library):
    forms = {
        "rmsnorm": ("residual", "row_stride", "group", *_QUANTISATIONS),
        "silu_and_mul": (),
        "rope": ("interleaved",),
        "attention": ("causal",),
    }

    def device(self, context: Context) -> LiveDevice:
        device = self.choose_device(context)
        if (failure := self._layers_failure(context)) is not None:
            _load_library(failure, device)
            return device
        built_for = importlib.import_module("vllm.platforms").current_platform.device_type
        if built_for != device.torch_device.type:
            raise Unavailable(
                f"This vLLM runs on {built_for or 'no device here'}, not {device.torch_device.type}"
                ": change --device, or install the build for this device."
            )
        return device

    def import_library(self) -> None:
        with _keeping_settings():
            super().import_library()

    def software(self, context: Context) -> dict[str, str]:
        failure = self._layers_failure(context)
        return super().software(context) | ({"vllm layers": failure} if failure else {})

    def habits_for(self, case: Case) -> tuple[str, ...]:
        form = case.params.get("quant"), case.params.get("quant_dtype")
        return self.habits if form == ("dynamic", "int8") else ()

    def _layers_failure(self, context: Context) -> str | None:
        """The layers need the PyTorch that vLLM was built for. The kernel library needs no more."""

        def attempt() -> str | None:
            try:
                self.import_library()
            except Unavailable as error:
                return str(error)
            return None

        return context.kept("vllm layers", attempt)

    def kernel_of_form(self, job: Job) -> Kernel:
        limits.refuse_empty(job)
        failure = self._layers_failure(job.context)
        if job.op.name == "attention":
            if failure is not None:
                raise Unsupported(f"Its attention needs its Python layer, and {failure}")
            kernel, source = _attention(job), _LAYER
        elif failure is None and job.op.name != "rope" and not quantisation(job):
            kernel, source = _layer(job), _LAYER
        else:
            # No layer has the quantising kernels: the engine's compiler calls them by name.
            make = {"rmsnorm": _rmsnorm, "silu_and_mul": _silu_and_mul, "rope": _rope}
            kernel, source = make[job.op.name](job), _LIBRARY
        return named(kernel, source)


@contextmanager
def _keeping_settings() -> Iterator[None]:
    """vLLM sets variables and turns off cuDNN's attention, which would change PyTorch's rows."""
    import torch

    environment, has_cudnn = dict(os.environ), torch.backends.cuda.cudnn_sdp_enabled()
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(has_cudnn)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


def _load_library(failure: str, device: LiveDevice) -> None:
    import torch

    spec = importlib.util.find_spec("vllm")
    files = (Path(each, _LIBRARY_FILE) for each in (spec and spec.submodule_search_locations) or ())
    file = next((each for each in files if each.is_file()), None)
    if file is None or device.torch_device.type != "cuda":
        raise Unavailable(failure)
    try:
        torch.ops.load_library(str(file))
    except OSError as error:
        cause = describe(error.__cause__ or error)
        raise Unavailable(f"{failure} Its kernel library fails to load too: {cause}") from None


def _layer(job: Job) -> Kernel:
    settings = importlib.import_module("vllm.config")
    config = job.context.kept("vllm", lambda: _eager_config(settings, job.context))
    if job.op.name == "silu_and_mul":
        with settings.set_current_vllm_config(config):
            activation = importlib.import_module(f"{_LAYERS}.activation").SiluAndMul()
        return direct(job, lambda t: activation(t.x))
    if job.device.torch_device.type != "cpu":
        limits.refuse_unaligned_rows(job)
    width, params = job.case.shape[-1], job.case.params

    def bind(operands: Tensors) -> Launch:
        with settings.set_current_vllm_config(config):
            layers = importlib.import_module(f"{_LAYERS}.layernorm")
            layer = layers.RMSNorm(width, eps=float(params["eps"]))
        # A layer for each copy, on that copy's own memory, so that the weights rotate too.
        layer.weight.requires_grad_(False).data = operands["weight"]
        return direct(job, lambda t: layer(t.x, t.residual)).bind(operands)

    return Kernel(bind, in_place=bool(params["residual"]))


def _eager_config(settings: Any, context: Context) -> Any:
    """By default the layer runs plain PyTorch steps, for the engine's torch.compile to fuse."""
    compilation = settings.CompilationConfig(mode=_NO_COMPILATION, custom_ops=["all"])
    with _keeping_settings():
        config = settings.VllmConfig(compilation_config=compilation)
    # Newer releases choose the kernel on each call, from a list that their worker installs.
    priorities = getattr(getattr(config, "kernel_config", None), "ir_op_priority", None)
    if priorities is not None:
        context.kept("vllm priorities", priorities.set_priority)
    return config


def _operator(name: str) -> Any:
    import torch

    if (operator := getattr(torch.ops._C, name, None)) is None:
        raise Unsupported(f"This build of vLLM has no {name}.")
    return operator


def _rmsnorm(job: Job) -> Kernel:
    limits.refuse_unaligned_rows(job)
    limits.refuse_unless_among(job, "group", (64, 128))
    params, outputs = job.case.params, job.op_case.outputs
    if outputs["y"].dtype.endswith("fnuz"):
        raise Unsupported("Its largest fp8 code on this GPU is 224, and the op's is 240.")
    eps, quant, adds = float(params["eps"]), params["quant"], bool(params["residual"])
    buffers = [name for name in outputs if name != "residual_out"]

    def kernel(name: str, arguments: Callable[[Any], tuple[object, ...]]) -> Kernel:
        run = _operator(name)
        return direct(job, lambda t: run(*arguments(t)), buffers, in_place=adds)

    if quant == "dynamic":
        return kernel(
            "rms_norm_dynamic_per_token_quant",
            lambda t: (t.y, t.x, t.weight, t.y_scale, eps, None, t.residual),
        )
    if quant == "group":
        return kernel(
            "rms_norm_per_block_quant",
            lambda t: (
                t.y,
                t.x,
                t.weight,
                t.y_scale,
                eps,
                None,
                t.residual,
                params["group"],
                False,
            ),
        )
    if quant == "static" and adds:
        return kernel(
            "fused_add_rms_norm_static_fp8_quant",
            lambda t: (t.y, t.x, t.residual, t.weight, t.scale, eps),
        )
    if quant == "static":
        return kernel("rms_norm_static_fp8_quant", lambda t: (t.y, t.x, t.weight, t.scale, eps))
    if adds:
        run = _operator("fused_add_rms_norm")
        return direct(job, lambda t: run(t.x, t.residual, t.weight, eps), in_place=True)
    return kernel("rms_norm", lambda t: (t.y, t.x, t.weight, eps))


def _silu_and_mul(job: Job) -> Kernel:
    run = _operator("silu_and_mul")
    (output,) = job.op_case.outputs
    return direct(job, lambda t: run(getattr(t, output), t.x), [output])


def _rope(job: Job) -> Kernel:
    import torch

    run, (tokens, _, head_dim) = _operator("rotary_embedding"), job.case.shape
    positions = torch.arange(tokens, device=job.device.torch_device)
    halves = not job.case.params["interleaved"]

    def rope(t: Any) -> None:
        run(positions, t.x, None, head_dim, torch.cat([t.cos, t.sin], -1), halves)

    return direct(job, rope, in_place=True, extra_work=MAKES_TABLE)


def _attention(job: Job) -> Kernel:
    import torch

    if job.device.record.vendor != "nvidia":
        raise Unsupported("Its own FlashAttention is built only for NVIDIA GPUs.")
    limits.refuse_float32(job)
    limits.refuse_wider(job, 256)
    limits.refuse_unless_multiple(job, "head_dim", 8)
    _, _, seq, head_dim = job.case.shape
    versions = importlib.import_module("vllm.v1.attention.backends.fa_utils")
    starts = torch.tensor([0, seq], dtype=torch.int32, device=job.device.torch_device)
    attention = functools.partial(
        importlib.import_module("vllm.vllm_flash_attn").flash_attn_varlen_func,
        max_seqlen_q=seq,
        cu_seqlens_q=starts,
        max_seqlen_k=seq,
        cu_seqlens_k=starts,
        causal=bool(job.case.params["causal"]),
        fa_version=versions.get_flash_attn_version(head_size=head_dim),
    )
    return direct(job, as_one_request(attention))


BACKENDS = [
    Vllm(
        name="vllm",
        description="vLLM's layers, or its kernel library alone",
        ops=tuple(Vllm.forms),
        vendors=("nvidia", "amd", "cpu"),
        verified="hardware",
        module=f"{_LAYERS}.layernorm",
        package="vllm",
        habits=(FLOORS_SCALE,),
    )
]
