"""Memory with unmapped addresses on both sides, so that a read past either end faults."""

import ctypes
import functools
import mmap
import weakref
from contextlib import ExitStack, suppress
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import torch
from torch import Tensor

from xbench.errors import Unavailable

# Enough to catch a read that is a whole row off. It takes addresses, and no memory.
_FENCE_BYTES = 16 << 20
_PROT_NONE = 0


def fenced_bytes(size_bytes: int, device: torch.device) -> Tensor:
    """At least that many uint8, a whole number of pages. Raises Unavailable."""
    if device.type == "cpu":
        return _on_cpu(size_bytes)
    if device.type != "cuda" or torch.version.hip:
        raise Unavailable("xbench can leave memory unmapped only on a CPU or an NVIDIA GPU")
    return torch.as_tensor(_CudaMapping(size_bytes, device.index), device=device)


def _on_cpu(size_bytes: int) -> Tensor:
    size_bytes += -size_bytes % mmap.PAGESIZE
    mapping = mmap.mmap(-1, size_bytes + 2 * _FENCE_BYTES, flags=mmap.MAP_PRIVATE)
    # The tensor keeps the mapping alive.
    inside = torch.frombuffer(mapping, dtype=torch.uint8, count=size_bytes, offset=_FENCE_BYTES)
    for fence in (inside.data_ptr() - _FENCE_BYTES, inside.data_ptr() + size_bytes):
        if _library(None).mprotect(c_void_p(fence), c_size_t(_FENCE_BYTES), _PROT_NONE):
            raise Unavailable("mprotect failed")
    return inside


@functools.cache
def _library(name: str | None) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise Unavailable(str(error)) from None


# From cuda.h: CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_DEVICE,
# CU_MEM_ACCESS_FLAGS_PROT_READWRITE and CU_MEM_ALLOC_GRANULARITY_MINIMUM.
_PINNED, _ON_DEVICE, _READ_WRITE, _MINIMUM = 1, 1, 3, 0
_NO_FLAGS = c_uint64(0)


class _AllocationProp(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("type", "handle_types", "location_type", "location_id")),
        ("win32_metadata", c_void_p),
        ("flags", ctypes.c_ubyte * 8),
    )


class _AccessDesc(ctypes.Structure):
    _fields_ = tuple((name, c_int) for name in ("location_type", "location_id", "flags"))


def _driver(function: str, *arguments: object) -> None:
    if status := getattr(_library("libcuda.so.1"), function)(*arguments):
        raise Unavailable(f"{function} returned CUDA's error {status}")


class _CudaMapping:
    """Reserves a range of addresses, and maps only its middle. A tensor of it keeps it alive."""

    def __init__(self, size_bytes: int, index: int) -> None:
        prop, page = _AllocationProp(_PINNED, 0, _ON_DEVICE, index), c_size_t()
        _driver("cuMemGetAllocationGranularity", byref(page), byref(prop), _MINIMUM)
        size_bytes, fence_bytes = (n + -n % page.value for n in (size_bytes, _FENCE_BYTES))
        size, reserved = c_size_t(size_bytes), c_size_t(size_bytes + 2 * fence_bytes)
        base, handle, zero = c_uint64(), c_uint64(), c_size_t(0)
        with ExitStack() as undo:
            _driver("cuMemAddressReserve", byref(base), reserved, page, c_uint64(0), _NO_FLAGS)
            undo.callback(_driver, "cuMemAddressFree", base, reserved)
            _driver("cuMemCreate", byref(handle), size, byref(prop), _NO_FLAGS)
            undo.callback(_driver, "cuMemRelease", handle)
            start = c_uint64(base.value + fence_bytes)
            _driver("cuMemMap", start, size, zero, handle, _NO_FLAGS)
            undo.callback(_driver, "cuMemUnmap", start, size)
            access = _AccessDesc(_ON_DEVICE, index, _READ_WRITE)
            _driver("cuMemSetAccess", start, size, byref(access), c_size_t(1))
            # Unmapping does not wait for the work that uses the memory.
            undo.callback(torch.cuda.synchronize, index)
            weakref.finalize(self, _release, undo.pop_all()).atexit = False
        self.__cuda_array_interface__ = {
            "shape": (size_bytes,),
            "typestr": "|u1",
            "data": (start.value, False),
            "version": 2,
        }


def _release(undo: ExitStack) -> None:
    # After a kernel has faulted the device, every call fails.
    with suppress(RuntimeError):
        undo.close()
