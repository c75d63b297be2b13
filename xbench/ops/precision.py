"""`--precision`, as PyTorch's own settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from xbench.dtypes import Precision

# PyTorch has no setting for float16. TF32 has as many digits, so its bound is met.
_MATMUL = {"float32": "highest", "tf32": "high", "float16": "high", "bfloat16": "medium"}
_NEWER_SETTINGS = ("cuda", "matmul"), ("cudnn", "conv"), ("cudnn", "rnn"), ("mkldnn", "matmul")


@contextmanager
def products_in(precision: Precision) -> Iterator[None]:
    """By default cuDNN convolves in TF32, and cuBLAS may add partial sums in 16 bits."""
    backends: Any = torch.backends
    matmul, cudnn = backends.cuda.matmul, backends.cudnn
    flags = [
        (cudnn, "allow_tf32", precision != "float32"),
        (matmul, "allow_fp16_reduced_precision_reduction", False),
        (matmul, "allow_bf16_reduced_precision_reduction", False),
    ]
    with ExitStack() as restore:
        # From 2.9 PyTorch has a second set of these. The first set writes it, and cannot be read
        # once a caller has used the second.
        for library, part in _NEWER_SETTINGS:
            if hasattr(on := getattr(getattr(backends, library), part, None), "fp32_precision"):
                restore.callback(setattr, on, "fp32_precision", on.fp32_precision)  # type: ignore[union-attr]
        before = "highest"
        with suppress(RuntimeError):
            before = torch.get_float32_matmul_precision()
        restore.callback(torch.set_float32_matmul_precision, before)
        torch.set_float32_matmul_precision(_MATMUL[precision])
        for on, name, value in flags:
            with suppress(RuntimeError):
                restore.callback(setattr, on, name, getattr(on, name))
            setattr(on, name, value)
        yield
