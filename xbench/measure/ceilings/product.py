"""The ceiling on arithmetic: a device's best matrix product in each precision.

It is measured before the cases. Among their rounds, its heat would slow the rows.
"""

import functools
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch

from xbench.dtypes import FACTS, Precision
from xbench.measure.devices.base import DemoDevice, LiveDevice
from xbench.ops.interface import OpCase
from xbench.ops.precision import products_in

# A kernel may use any of these in place of each, and on a CPU a wider one is often faster.
_ALSO = {
    "tf32": ("float32",),
    "float16": ("float32",),
    "bfloat16": ("float16", "float32"),
    "fp8": ("bfloat16", "float16", "float32"),
    "int8": ("bfloat16", "float16", "float32"),
}
_SIZES = (256, 512, 1024, 2048, 4096, 8192)
# A size that takes this long is large enough. Bursts are short, as a row's are, so that the clock
# stays at its highest.
_LONG_S, _BURST_S = 0.01, 0.002
_SIZE_S, _FEWEST_BURSTS = 0.04, 4


def precisions_of(op_case: OpCase, allowed: Precision) -> tuple[str, ...]:
    """Those in which a sound kernel may multiply, the narrowest first."""
    by_size = sorted(op_case.inputs.values(), key=lambda each: -math.prod(each.shape))
    factors = [operand.dtype for operand in by_size[:2]]
    own: str = allowed if op_case.case.dtype == "float32" else op_case.case.dtype
    if all(FACTS[dtype].size_bytes == 1 and dtype != "bool" for dtype in factors):
        own = "fp8" if FACTS[factors[0]].eps else "int8"
    elif "float64" in factors:
        own = "float64"
    elif narrow := [dtype for dtype in factors if dtype in ("float16", "bfloat16")]:
        own = narrow[0]
    return own, *_ALSO.get(own, ())


def measure_products(device: LiveDevice, op_cases: Sequence[OpCase], allowed: Precision) -> None:
    """Fills in the device's record. A precision that PyTorch lacks there is left out."""
    if isinstance(device, DemoDevice):
        return
    wanted = (precisions_of(each, allowed) for each in op_cases if each.signature.flops)
    for precision in dict.fromkeys(name for names in wanted for name in names):
        if precision in device.record.peak_tflop_per_s:
            continue
        device.select()
        with suppress(Exception), products_in("tf32" if precision == "tf32" else "float32"):
            best = _best_tflop_per_s(device, precision)
            device.record.peak_tflop_per_s[precision] = float(f"{best:.4g}")
        device.release()


def peak_for(op_case: OpCase, device: LiveDevice, allowed: Precision) -> float | None:
    peaks = device.record.peak_tflop_per_s
    return max((peaks[k] for k in precisions_of(op_case, allowed) if k in peaks), default=None)


def _best_tflop_per_s(device: LiveDevice, precision: str) -> float:
    best = 0.0
    for size in _SIZES:
        if best and 4 * 8 * size**2 > device.free_bytes():
            break
        product = _product(size, precision, device.torch_device)
        _time_s(product, 1, device)
        times_s = [_time_s(product, 1, device)]
        launches, deadline = math.ceil(_BURST_S / times_s[0]), time.monotonic() + _SIZE_S
        while len(times_s) < _FEWEST_BURSTS or time.monotonic() < deadline:
            times_s.append(_time_s(product, launches, device))
        best = max(best, 2 * size**3 / min(times_s) / 1e12)
        if min(times_s) > _LONG_S:
            break
    return best


def _product(size: int, precision: str, place: torch.device) -> Callable[[], object]:
    """Of constant factors: they draw the least power, so no other data is multiplied faster."""
    name = {"tf32": "float32", "fp8": "float8_e4m3fn"}.get(precision, precision)
    name += "uz" * (precision == "fp8" and torch.version.hip is not None)
    a, b = (torch.ones(size, size, device=place).to(getattr(torch, name)) for _ in range(2))
    if precision == "int8":
        return functools.partial(torch._int_mm, a, b.T)
    if precision == "fp8":
        one = torch.ones((), device=place)
        return functools.partial(
            torch._scaled_mm, a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True
        )
    return functools.partial(torch.mm, a, b.T, out=torch.empty_like(a))


def _time_s(product: Callable[[], object], launches: int, device: LiveDevice) -> float:
    device.synchronize()
    began = time.perf_counter()
    for _ in range(launches):
        product()
    device.synchronize()
    return (time.perf_counter() - began) / launches
