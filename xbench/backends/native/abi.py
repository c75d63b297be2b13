"""The Python side of native/include/xbench.h."""

import ctypes
import typing
from ctypes import POINTER, c_char_p, c_double, c_float, c_int32, c_int64, c_uint64, c_void_p

from xbench.backends.base import Job
from xbench.dtypes import FACTS
from xbench.ops.interface import Tensors

UNSUPPORTED = -1
WORKSPACE_BYTES = 4 << 20
OPS = {"rmsnorm": 1, "layernorm": 2, "softmax": 3, "softmax_dropout": 4}
QUANTS = {"none": 0, "dynamic": 1, "smooth": 2}
_SCALARS = ("eps", "divisor", "drop")
_TENSORS = (
    *("x", "weight", "bias", "residual", "x_scale", "mask"),
    *("y", "residual_out", "rstd", "y_scale", "scores", "probs", "keep"),
)


class Args(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("struct_bytes", "op", "dtype", "quant")),
        *((name, c_int64) for name in ("rows", "cols", "inner")),
        *((name, c_float) for name in _SCALARS),
        ("threads", c_int32),
        *((name, c_void_p) for name in (*_TENSORS, "stream", "workspace")),
        ("seed", c_uint64),
        ("op_name", c_char_p),
        ("inputs", POINTER(c_void_p)),
        ("outputs", POINTER(c_void_p)),
        ("params", POINTER(c_double)),
    )


def pack(job: Job, operands: Tensors, workspace: int) -> Args:
    """Everything but the stream, which is only known at the launch."""
    op, case = job.op, job.case

    def pointers(names: typing.Iterable[str]) -> object:
        addresses = [operands[name].data_ptr() for name in names]
        return (c_void_p * len(addresses))(*addresses)

    numbers = [_number(job, name) for name in case.params]
    rows, cols, inner = job.fold
    return Args(
        struct_bytes=ctypes.sizeof(Args),
        op=OPS.get(op.name, 0),
        dtype=FACTS[case.dtype].abi_code,
        quant=QUANTS.get(str(case.params.get("quant")), 0),
        rows=rows,
        cols=cols,
        inner=inner,
        threads=job.context.settings.threads or 1,
        workspace=workspace,
        seed=job.seed,
        op_name=op.name.encode(),
        inputs=pointers(job.op_case.inputs),
        outputs=pointers(job.op_case.outputs),
        params=(c_double * len(numbers))(*numbers),
        **{name: _number(job, name) for name in _SCALARS if name in case.params},
        **{name: tensor.data_ptr() for name, tensor in operands.items() if name in _TENSORS},
    )


def _number(job: Job, name: str) -> float:
    value = job.case.params[name]
    if not isinstance(value, str):
        return float(value)
    choices = typing.get_args(job.op.Parameters.model_fields[name].annotation)
    return float(choices.index(value)) if value in choices else float("nan")
