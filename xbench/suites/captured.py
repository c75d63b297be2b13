"""The case of a safetensors file. Only its header is read here."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open

from xbench.ops.base import Op
from xbench.schema.case import Case
from xbench.schema.errors import UsageError
from xbench.suites.matching import TensorInfo, case_of_tensors

_DTYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}


def captured_case(op: Op, path: Path, params: Mapping[str, object]) -> Case:
    try:
        with safe_open(str(path), framework="numpy") as file:
            slices = {name: file.get_slice(name) for name in list(file.keys())}
            tensors = {
                name: TensorInfo(
                    tuple(each.get_shape()), _DTYPES.get(each.get_dtype(), each.get_dtype())
                )
                for name, each in slices.items()
            }
    except (OSError, SafetensorError) as error:
        raise UsageError(
            f"cannot read {path} as safetensors: {error}. Save it with safetensors.torch.save_file."
        ) from None
    try:
        return case_of_tensors(op, tensors, params, extra=True)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
