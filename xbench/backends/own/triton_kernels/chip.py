"""What the kernels need to know of a device."""

from typing import NamedTuple

import torch


class Chip(NamedTuple):
    cores: int = 2
    """SMs or compute units. The default is the interpreter's."""
    staging_bytes: int = 0
    """The shared memory of an NVIDIA SM that asynchronous loads may fill."""
    casts_e4m3fn: bool = False
    """Before Hopper, Triton has no such cast, or one that goes through float16."""


# For reductions and the driver.
_RESERVED_BYTES = 16 << 10


def chip_of(device: torch.device) -> Chip:
    if device.type != "cuda":
        return Chip()
    found = torch.cuda.get_device_properties(device)
    if torch.version.hip or found.major < 8:
        return Chip(found.multi_processor_count)
    shared_bytes = getattr(found, "shared_memory_per_multiprocessor", 64 << 10)
    return Chip(found.multi_processor_count, shared_bytes - _RESERVED_BYTES, found.major >= 9)
