"""`cudnn`: one graph for each case through NVIDIA's cuDNN frontend, with its heuristics' plan."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Context, Job
from xbench.backends.libraries import limits
from xbench.backends.libraries.library import Library, has
from xbench.errors import Unavailable, Unsupported
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Tensors

if TYPE_CHECKING:
    from torch import Tensor

_DATA_TYPES = {
    "float16": "HALF",
    "bfloat16": "BFLOAT16",
    "float32": "FLOAT",
    "float8_e4m3fn": "FP8_E4M3",
}
_NORM_FORMS = ("weight_offset", "weight_dtype")
_ONE = (1, 1, 1, 1)


class Cudnn(Library):
    forms = {
        "rmsnorm": (*_NORM_FORMS, "residual", "rstd", "static fp8"),
        "layernorm": (*_NORM_FORMS, "residual", "static fp8"),
        # cuDNN 9.19 declines an add after these in 16 bits. In float32 it accepts one, and faults.
        "rmsnorm_backward": _NORM_FORMS,
        "layernorm_backward": _NORM_FORMS,
        "matmul": ("linear",),
        "attention": ("causal",),
    }

    def import_library(self) -> None:
        super().import_library()
        if not hasattr(importlib.import_module("cudnn"), "pygraph"):
            raise Unavailable(f"The module named cudnn is not NVIDIA's: install {self.package}.")

    def software(self, context: Context) -> dict[str, str]:
        version = importlib.import_module("cudnn").backend_version_string()
        return super().software(context) | {"cuDNN": version}

    def kernel_of_form(self, job: Job) -> Kernel:
        limits.refuse_empty(job)
        graph = _Graph(job)
        norm = _norm_backward if job.is_backward else _norm
        try:
            {"matmul": _matmul, "attention": _attention}.get(job.op.name, norm)(graph, job)
            with job.context.building() as progress:
                progress("Building cuDNN's plan")
                return graph.built()
        except graph.cudnn.cudnnGraphNotSupportedError as error:
            reason = " ".join(str(error).split())[:300]
            raise Unsupported(f"cuDNN has no engine for this graph: {reason}") from None


class _Graph:
    """A cuDNN graph that knows which operand each of its tensors is."""

    def __init__(self, job: Job) -> None:
        self.cudnn = importlib.import_module("cudnn")
        self._job, self._operands = job, job.op_case.inputs | job.op_case.outputs
        job.device.select()
        self._handle = job.context.kept("cudnn", self.cudnn.create_handle)
        wide = self.cudnn.data_type.FLOAT
        self.nodes = self.cudnn.pygraph(
            handle=self._handle, intermediate_data_type=wide, compute_data_type=wide
        )
        self._named: dict[str, Any] = {}
        self._scalars: dict[Any, Tensor] = {}

    def input(self, name: str, dims: Sequence[int], strides: Sequence[int] = ()) -> Any:
        self._named[name] = self.nodes.tensor(
            name=name,
            dim=list(dims),
            stride=list(strides) or _dense(dims),
            data_type=self._type_of(name),
        )
        return self._named[name]

    def scalar(self, name: str, value: float) -> Any:
        import torch

        wide = self.cudnn.data_type.FLOAT
        tensor = self.nodes.tensor(
            name=name, dim=list(_ONE), stride=list(_ONE), data_type=wide, is_pass_by_value=True
        )
        self._scalars[tensor] = torch.full(_ONE, value, dtype=torch.float32, device="cpu")
        return tensor

    def output(self, name: str, tensor: Any, dims: Sequence[int]) -> None:
        tensor.set_output(True).set_data_type(self._type_of(name))
        self._named[name] = tensor.set_dim(list(dims)).set_stride(_dense(dims))

    def built(self) -> Kernel:
        import torch

        cudnn, nodes, device = self.cudnn, self.nodes, self._job.device.torch_device
        nodes.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        workspace_bytes = max(nodes.get_workspace_size(), 1)
        workspace = torch.empty(workspace_bytes, dtype=torch.uint8, device=device)

        def bind(operands: Tensors) -> Launch:
            if (scale := operands.get("scale")) is not None:
                operands = operands | {"scale": torch.empty_like(scale)}
            tensors = self._scalars | {
                tensor: operands[name].as_strided(tensor.get_dim(), tensor.get_stride())
                for name, tensor in self._named.items()
            }

            def launch() -> None:
                if scale is not None:
                    torch.reciprocal(scale, out=operands["scale"])
                cudnn.set_stream(self._handle, torch.cuda.current_stream(device).cuda_stream)
                nodes.execute(tensors, workspace, handle=self._handle)

            return launch

        how = "after a kernel that inverts the scale" if "scale" in self._named else None
        return Kernel(bind, buffers=tuple(self._job.op_case.outputs), implementation=how)

    def _type_of(self, name: str) -> Any:
        return getattr(self.cudnn.data_type, _DATA_TYPES[self._operands[name].dtype])


def _dense(dims: Sequence[int]) -> list[int]:
    strides = [1]
    for size in reversed(dims[1:]):
        strides.insert(0, strides[0] * size)
    return strides


def _norm_dims(job: Job) -> tuple[tuple[int, ...], ...]:
    """Of x, of a weight and of a row's statistic. cuDNN's norms take four axes."""
    fold = job.forward.fold
    return (fold.outer, fold.width, 1, 1), (1, fold.width, 1, 1), (fold.outer, 1, 1, 1)


def _weight(graph: _Graph, job: Job) -> Any:
    limits.refuse_unless_among(job, "weight_offset", (1,))
    weight = graph.input("weight", _norm_dims(job)[1])
    if not has(job, "weight_offset"):
        return weight
    return graph.nodes.add(a=weight, b=graph.scalar("one", 1.0))


def _norm(graph: _Graph, job: Job) -> None:
    nodes, phases = graph.nodes, graph.cudnn.norm_forward_phase
    matrix, columns, per_row = _norm_dims(job)
    h = graph.input("x", matrix)
    if has(job, "residual"):
        h = nodes.add(a=h, b=graph.input("residual", matrix))
        graph.output("residual_out", h, matrix)
    arguments = {
        # Only training gives the statistics.
        "norm_forward_phase": phases.TRAINING if has(job, "rstd") else phases.INFERENCE,
        "input": h,
        "scale": _weight(graph, job),
        "epsilon": graph.scalar("eps", float(job.case.params["eps"])),
    }
    if job.op.name == "layernorm":
        y, _, rstd = nodes.layernorm(bias=graph.input("bias", columns), **arguments)
    else:
        y, rstd = nodes.rmsnorm(**arguments)
    if has(job, "rstd"):
        graph.output("rstd", rstd, per_row)
    if has(job, "static fp8"):
        # Its norms multiply by this tensor even if the graph says to divide.
        y = nodes.mul(a=y, b=graph.input("scale", _ONE))
    graph.output("y", y, matrix)


def _norm_backward(graph: _Graph, job: Job) -> None:
    nodes = graph.nodes
    matrix, columns, per_row = _norm_dims(job)
    arguments = {
        "grad": graph.input("grad_y", matrix),
        "input": graph.input("x", matrix),
        "scale": _weight(graph, job),
        "inv_variance": graph.input("rstd", per_row),
    }
    if job.op.name == "layernorm_backward":
        mean = graph.input("mean", per_row)
        grad_x, grad_weight, grad_bias = nodes.layernorm_backward(mean=mean, **arguments)
        graph.output("grad_bias", grad_bias, columns)
    else:
        grad_x, grad_weight, _ = nodes.rmsnorm_backward(has_dbias=False, **arguments)
    graph.output("grad_x", grad_x, matrix)
    graph.output("grad_weight", grad_weight, columns)


def _matmul(graph: _Graph, job: Job) -> None:
    if job.case.dtype == "float32" and job.context.settings.precision == "float32":
        raise Unsupported("Its float32 products may be in TF32: give --precision tf32.")
    m, n, k = (int(job.case.params[name]) for name in "mnk")
    a = graph.input("a", (1, m, k))
    b = graph.input("b", (1, k, n), (k * n, 1, k) if job.case.params["linear"] else ())
    (output,) = job.op_case.outputs
    graph.output(output, graph.nodes.matmul(A=a, B=b), (1, m, n))


def _attention(graph: _Graph, job: Job) -> None:
    limits.refuse_float32(job)
    limits.refuse_unless_multiple(job, "head_dim", 8)
    y, _ = graph.nodes.sdpa(
        **{name: graph.input(name, operand.shape) for name, operand in job.op_case.inputs.items()},
        generate_stats=False,
        attn_scale=job.case.shape[-1] ** -0.5,
        use_causal_mask=bool(job.case.params["causal"]),
    )
    (output,) = job.op_case.outputs
    graph.output(output, y, job.case.shape)


BACKENDS = [
    Cudnn(
        name="cudnn",
        description="NVIDIA cuDNN's graphs, through its frontend",
        ops=tuple(Cudnn.forms),
        vendors=("nvidia",),
        verified="hardware",
        module="cudnn",
        package="nvidia-cudnn-frontend",
    )
]
