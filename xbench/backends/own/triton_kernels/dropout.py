"""Dropout masks from Philox, with counters that live on the device."""

import torch
import triton
import triton.language as tl

_LEVELS = 2**16


def dropout_arguments(drop: float, programs: int, device: torch.device) -> dict[str, object]:
    return {
        # From PyTorch's generator, as its own dropout is. Always 64 bits, so always one kernel.
        "key": int(torch.randint(2**32, 2**62, (), device="cpu")),
        "launches": torch.zeros(programs, dtype=torch.int32, device=device),
        "threshold": round(drop * _LEVELS),
        "gain": 1 / (1 - drop),
    }


@triton.jit
def count_launch(launches: tl.tensor, count: tl.tensor) -> None:
    """Each program has its own counter, so advancing it takes no atomic and no second kernel."""
    # Every thread must have read the old count.
    tl.debug_barrier()
    tl.store(launches + tl.program_id(0), count + 1)


@triton.jit
def keep_mask(
    key: tl.tensor, count: tl.tensor, threshold: tl.tensor, rows: tl.constexpr, cols: tl.constexpr
) -> tl.tensor:
    """A rows × cols mask. One Philox call gives 16 bits to each of eight adjacent elements."""
    call = tl.arange(0, rows * cols // 8)
    zero = tl.zeros_like(call)
    a, b, c, d = tl.philox(key, call, zero + tl.program_id(0), zero + count, zero)
    words = tl.join(tl.join(a, b), tl.join(c, d))
    uniform = tl.join(words & 0xFFFF, words >> 16).to(tl.int32)
    return tl.reshape(uniform, (rows, cols)) >= threshold
