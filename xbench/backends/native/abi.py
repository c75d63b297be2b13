"""The Python side of native/include/xbench.h."""

import ctypes
import typing
from ctypes import POINTER, c_char_p, c_double, c_float, c_int32, c_int64, c_uint64, c_void_p

from xbench.backends.base import Job
from xbench.backends.native.contract import fold_of
from xbench.backends.native.features import is_namesake, is_norm
from xbench.dtypes import FACTS, name_of
from xbench.ops.interface import Tensors

if typing.TYPE_CHECKING:
    from torch import Tensor

UNSUPPORTED = -1
WORKSPACE_BYTES = 4 << 20
BACKWARD_WORKSPACE_BYTES = 64 << 20
OPS = {
    "rmsnorm": 1,
    "layernorm": 2,
    "softmax": 3,
    "softmax_dropout": 4,
    "rmsnorm_backward": 5,
    "layernorm_backward": 6,
}
_OLDER_QUANTS = {"none": 0, "dynamic": 1, "smooth": 2}
QUANTS = {**_OLDER_QUANTS, "static": 3, "group": 4}
QUANT_DTYPES = {"int8": 0, "float8_e4m3fn": 1, "float8_e4m3fnuz": 2}
"""By the dtype of `y`."""
_SCALARS = ("eps", "divisor", "drop")
_TENSORS = (
    *("x", "weight", "bias", "residual", "x_scale", "mask"),
    *("y", "residual_out", "rstd", "y_scale", "scores", "probs", "keep"),
)
_NEWER_TENSORS = (
    *("scale", "grad_y", "grad_residual_out", "mean"),
    *("grad_x", "grad_weight", "grad_bias"),
)


_DLPACK_DEVICES = {"cpu": 1, "nvidia": 2, "amd": 10}
_DLPACK_OTHER_DEVICE = 12


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int32) for name in ("device_type", "device_id", "ndim")),
        *(("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)),
        *((name, POINTER(c_int64)) for name in ("shape", "strides")),
        ("byte_offset", c_uint64),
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
        *((f"num_{name}", c_int32) for name in ("inputs", "outputs", "params", "scalars")),
        *((f"{name}_tensors", POINTER(DLTensor)) for name in ("input", "output")),
        ("scalars", POINTER(c_double)),
        *((name, c_int32) for name in ("quant_dtype", "group", "float32_weights")),
        ("weight_offset", c_float),
        ("row_stride", c_int64),
        *((name, c_void_p) for name in _NEWER_TENSORS),
        ("workspace_bytes", c_int64),
    )


def workspace_bytes(job: Job) -> int:
    return BACKWARD_WORKSPACE_BYTES if job.is_backward else WORKSPACE_BYTES


def pack(job: Job, operands: Tensors, workspace: int) -> Args:
    """Everything but the stream, which is only known at the launch."""
    op, case = job.op, job.case

    def pointers(names: typing.Iterable[str]) -> object:
        addresses = [operands[name].data_ptr() for name in names]
        return (c_void_p * len(addresses))(*addresses)

    def tensors(names: typing.Iterable[str]) -> object:
        described = [_described(job, operands[name]) for name in names]
        return (DLTensor * len(described))(*described)

    numbers = {name: _number(job, name) for name in case.params}
    scalars = {name: _scalar(value) for name, value in job.op_case.signature.scalars.items()}
    rows, cols, inner = fold_of(job)
    return Args(
        struct_bytes=ctypes.sizeof(Args),
        op=0 if is_namesake(job) else OPS.get(op.name, 0),
        dtype=FACTS[case.dtype].abi_code,
        quant=(QUANTS if is_norm(job) else _OLDER_QUANTS).get(str(case.params.get("quant")), 0),
        rows=rows,
        cols=cols,
        inner=inner,
        threads=job.context.settings.threads or 1,
        workspace=workspace,
        seed=job.seed,
        op_name=op.name.encode(),
        inputs=pointers(job.op_case.inputs),
        outputs=pointers(job.op_case.outputs),
        params=(c_double * len(numbers))(*numbers.values()),
        num_inputs=len(job.op_case.inputs),
        num_outputs=len(job.op_case.outputs),
        num_params=len(numbers),
        num_scalars=len(scalars),
        input_tensors=tensors(job.op_case.inputs),
        output_tensors=tensors(job.op_case.outputs),
        scalars=(c_double * len(scalars))(*scalars.values()),
        **{name: value for name, value in (numbers | scalars).items() if name in _SCALARS},
        **{name: tensor.data_ptr() for name, tensor in operands.items() if name in _TENSORS},
        **(_norm_fields(job, operands) if is_norm(job) else {}),
        workspace_bytes=BACKWARD_WORKSPACE_BYTES if job.is_backward else 0,
    )


def _norm_fields(job: Job, operands: Tensors) -> dict[str, object]:
    """The fields that are zero unless the case needs a feature."""
    params = job.case.params
    return {
        "quant_dtype": QUANT_DTYPES.get(name_of(operands["y"].dtype), 0) if "y" in operands else 0,
        "group": params["group"] if params.get("quant") == "group" else 0,
        "float32_weights": params.get("weight_dtype") == "float32",
        "weight_offset": params.get("weight_offset", 0),
        "row_stride": params.get("row_stride", 0),
        **{name: tensor.data_ptr() for name, tensor in operands.items() if name in _NEWER_TENSORS},
    }


def _described(job: Job, tensor: "Tensor") -> DLTensor:
    return DLTensor(
        data=tensor.data_ptr(),
        device_type=_DLPACK_DEVICES.get(job.device.record.vendor, _DLPACK_OTHER_DEVICE),
        device_id=tensor.device.index or 0,
        ndim=tensor.dim(),
        code=FACTS[name_of(tensor.dtype)].dlpack_code,
        bits=8 * tensor.element_size(),
        lanes=1,
        shape=(c_int64 * tensor.dim())(*tensor.shape),
        strides=(c_int64 * tensor.dim())(*tensor.stride()),
    )


def _scalar(value: object) -> float:
    return float(value) if isinstance(value, int | float) else float("nan")


def _number(job: Job, name: str) -> float:
    value = job.case.params[name]
    if not isinstance(value, str):
        return float(value)
    choices = typing.get_args(job.op.Parameters.model_fields[name].annotation)
    return float(choices.index(value)) if value in choices else float("nan")
