"""Checking that a kernel waits for the one before it, which in a model makes its inputs."""

import time
from collections.abc import Callable, Iterable, Mapping

from torch import Tensor

from xbench.dtypes import FACTS
from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.timing.rotation import Rotation
from xbench.ops.interface import Operand

# A kernel starts at one end of a tensor, so hiding the ends is enough, and bounds time and memory.
_END_BYTES = 1 << 20
# The producer must still be running this long after the host has queued the call.
_HEAD_START_US = 100.0
_FIRST_US, _LONGEST_US = 300.0, 20_000.0
_ATTEMPTS = 3


def ends_of(tensors: Iterable[Tensor]) -> list[range]:
    """The addresses at both ends of each tensor, merged where they overlap."""
    ends = []
    for tensor in filter(Tensor.numel, tensors):
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        whole = range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())
        ends += [whole[:_END_BYTES], whole[-_END_BYTES:]]
    merged: list[range] = []
    for end in sorted(ends, key=lambda addresses: addresses.start):
        if merged and end.start < merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, end.stop))
        else:
            merged.append(end)
    return merged


def early_access(
    rotation: Rotation,
    device: Accelerator,
    inputs: Mapping[str, Operand],
    right: Callable[[], bool],
) -> str | None:
    """What the kernel did too early, if anything. `right` checks the outputs of copy 0."""
    dependent = device.dependent_launch
    assert dependent is not None
    # No kernel of a model writes the weights, so they may be read early. Indices stay as they are,
    # as a kernel that read a hidden one would fault the device.
    hidden = [name for name, it in inputs.items() if not it.shared and FACTS[it.dtype].eps]
    produced = [rotation.copies_of(name)[0] for name in hidden]
    duration_us = _FIRST_US
    for _ in range(_ATTEMPTS):
        rotation.poison_outputs((0,))
        rotation.restore_if_in_place()
        late = dependent.hide(ends_of([*produced, *rotation.outputs(0).values()]))
        device.synchronize()
        began = time.perf_counter()
        dependent.produce(duration_us, late)
        # An output that the kernel allocates now tends to get the block of the one released here.
        rotation.forget(0)
        rotation.launch(0)
        needed_us = (time.perf_counter() - began) * 1e6 + _HEAD_START_US
        device.synchronize()
        if late.written_early():
            return "wrote its outputs"
        if duration_us >= min(needed_us, _LONGEST_US):
            break
        duration_us = min(2 * needed_us, _LONGEST_US)
    return None if right() else "read its inputs"
