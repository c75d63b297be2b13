"""Launching a kernel on the same values at other addresses and strides."""

import dataclasses
from collections.abc import Iterator

import torch
from torch import Tensor

from xbench.dtypes import FACTS
from xbench.errors import Failed, Unavailable, Unsupported, Wrong
from xbench.measure.check.checker import Checker
from xbench.measure.check.returned import name_outputs
from xbench.measure.devices.base import LiveDevice
from xbench.measure.devices.fenced import fenced_bytes
from xbench.measure.session import Kernel
from xbench.measure.timing.rotation import (
    GUARD_BYTES,
    INPUT_GUARD,
    OUTPUT_GUARD,
    check_input_kept,
    may_change,
)
from xbench.ops.bits import as_integers, poison
from xbench.ops.interface import Layout, OpCase, Operand
from xbench.ops.strides import write
from xbench.schema.result import LayoutCheck
from xbench.user_code import describe

_VECTOR_BYTES = 16
_ALIGNMENT = 512
# A larger case gets one offset only.
_EVERY_OFFSET_ELEMENTS = 1 << 17


def dense_layouts(op_case: OpCase) -> Iterator[Layout]:
    """The offsets come first: a tensor that ends at a page may also start at an odd address."""
    operands = {**op_case.inputs, **op_case.outputs}
    sizes = {name: FACTS[operand.dtype].size_bytes for name, operand in operands.items()}

    def shifted(who: str, by: str, offsets_bytes: dict[str, int]) -> Layout:
        where = f"with {who} {by} past an aligned address"
        return Layout("offset", where, offsets_bytes=offsets_bytes)

    every = op_case.case.elements <= _EVERY_OFFSET_ELEMENTS
    for count in range(1, _VECTOR_BYTES // min(sizes.values())) if every else (1,):
        elements = f"{count} element{'s' * (count > 1)}"
        yield shifted("every tensor", elements, {k: count * size for k, size in sizes.items()})
    if every:
        for offset in (16, 32, 64, 128):
            yield shifted("every tensor", f"{offset} bytes", dict.fromkeys(sizes, offset))
        # A kernel may test the address of one tensor, and assume that of another.
        for name, size in sizes.items():
            for offset in (size, _VECTOR_BYTES // 2):
                yield shifted(f"{name} alone", f"{offset} bytes", {name: offset})
    yield Layout("unmapped", "with unmapped memory right after each tensor", unmapped="after")
    yield Layout("unmapped", "with unmapped memory right before each tensor", unmapped="before")


class _Placed:
    """One operand in a layout. Every other byte around it and between its rows is a guard."""

    def __init__(
        self, name: str, operand: Operand, layout: Layout, guard: int, device: torch.device
    ) -> None:
        dtype = getattr(torch, operand.dtype)
        dense = torch.empty(operand.shape, device="meta").stride()
        strides = layout.strides.get(name) or operand.strides or dense
        span_bytes = dataclasses.replace(operand, strides=strides).span_bytes
        if layout.unmapped is None:
            total_bytes = span_bytes + 2 * (GUARD_BYTES + _ALIGNMENT)
            raw = torch.empty(total_bytes, dtype=torch.uint8, device=device)
            start = -raw.data_ptr() % _ALIGNMENT + GUARD_BYTES + layout.offsets_bytes.get(name, 0)
        else:
            raw = fenced_bytes(span_bytes + GUARD_BYTES, device)
            start = len(raw) - span_bytes if layout.unmapped == "after" else 0
        self._raw, self._guard = raw.fill_(guard), guard
        typed = raw[start : start + span_bytes].view(dtype)
        # Detached, so that no library takes it for a view of bytes.
        self.tensor: Tensor = typed.as_strided(operand.shape, strides).detach()
        # Made now, as a kernel may change the strides of the tensor that it is given.
        self._elements = as_integers(self.tensor)

    def guards_changed(self) -> bool:
        """This overwrites the operand."""
        pattern = bytes([self._guard]) * self.tensor.element_size()
        self._elements.fill_(int.from_bytes(pattern, "big", signed=True))
        lowest, highest = self._raw.aminmax()
        return bool((lowest != self._guard) | (highest != self._guard))


def check_layout(
    kernel: Kernel, device: LiveDevice, checker: Checker, layout: Layout
) -> LayoutCheck | None:
    """See `Session.check_layout`."""
    op_case, inputs = checker.reference.op_case, checker.reference.inputs
    outputs, place = op_case.outputs, device.torch_device
    names = {*inputs, *kernel.buffers}
    if layout.strides and not kernel.takes_views:
        return None
    if kernel.is_solution or not kernel.takes_offsets:
        whole_vectors = all(op_case.inputs[k].bytes % _VECTOR_BYTES == 0 for k in inputs)
        whole_vectors &= all(outputs[k].bytes % _VECTOR_BYTES == 0 for k in kernel.buffers)
        if layout.offsets_bytes or (layout.unmapped == "after" and not whole_vectors):
            return None
    if layout.offsets_bytes and names.isdisjoint(layout.offsets_bytes):
        return None
    try:
        placed = {k: _Placed(k, v, layout, INPUT_GUARD, place) for k, v in op_case.inputs.items()}
        placed |= {k: _Placed(k, outputs[k], layout, OUTPUT_GUARD, place) for k in kernel.buffers}
    except (Unavailable, torch.OutOfMemoryError) as error:
        return LayoutCheck(status="unavailable", reason=str(error).partition(". ")[0])
    operands = {name: each.tensor for name, each in placed.items()}
    for name, tensor in operands.items():
        write(tensor, inputs[name]) if name in inputs else poison(tensor)

    device.synchronize()
    try:
        returned = kernel.bind(operands)()
    except Failed:
        # A launcher's error code. Its contract promises no more than an element's alignment.
        raise
    except Exception as error:
        # This raises again if the error was a device fault.
        device.synchronize()
        reason = str(error) if isinstance(error, Unsupported) else describe(error)
        return LayoutCheck(status="unsupported", reason=f"{layout.where}: {reason}")
    device.synchronize()

    live = name_outputs(returned, operands, outputs, kernel, op_case.overwrites, place)
    dense = {k: v.clone(memory_format=torch.contiguous_format) for k, v in live.items()}
    for name, tensor in inputs.items():
        if not may_change(op_case.inputs[name], kernel):
            check_input_kept(name, operands[name], tensor, kernel, outputs, op_case.overwrites)
    for name, each in placed.items():
        if each.guards_changed():
            raise Wrong(f"it wrote out of bounds, beside {name} or between its elements")
    checker.accept_in_layout(dense)
    return LayoutCheck(status="ok")
