"""NVIDIA's driver API, for what PyTorch does not offer. It needs no CUDA toolkit."""

import ctypes
from functools import cache


class DriverError(RuntimeError):
    pass


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def has(function: str) -> bool:
    return hasattr(_library(), function)


def call(function: str, *arguments: object) -> None:
    """A plain `int` is passed as 32 bits, so wrap each handle, address and size in a ctype."""
    if status := getattr(_library(), function)(*arguments):
        name = ctypes.c_char_p()
        _library().cuGetErrorName(status, ctypes.byref(name))
        raise DriverError(f"{function} gave {name.value.decode() if name.value else status}")
