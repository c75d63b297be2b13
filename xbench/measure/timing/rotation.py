"""The copies of a case's operands that launches rotate through, so that the cache is cold."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from xbench.dtypes import FACTS
from xbench.errors import Wrong
from xbench.measure.check.returned import PLAIN, name_outputs, unpacked
from xbench.measure.devices.base import ROTATION_CACHES, LiveDevice
from xbench.measure.session import Kernel, Launch
from xbench.ops.bits import as_integers, poison, same_bits
from xbench.ops.interface import Operand, Tensors
from xbench.ops.strides import write
from xbench.schema.result import Cache

GUARD_BYTES = 4096
_ALIGNMENT = 512
# Reading past an input gives NaN. An output's guard is not NaN, so that writing a NaN shows.
INPUT_GUARD, OUTPUT_GUARD = 0xFF, 0xA5


class GuardedCopies:
    """The copies of one operand in one allocation, with guard bands between them."""

    def __init__(self, operand: Operand, copies: int, guard: int, device: torch.device) -> None:
        size = operand.span_bytes
        stride = -(-size // _ALIGNMENT) * _ALIGNMENT + GUARD_BYTES
        total_bytes = _ALIGNMENT + GUARD_BYTES + copies * stride
        raw = torch.empty(total_bytes, dtype=torch.uint8, device=device)
        start = -raw.data_ptr() % _ALIGNMENT + GUARD_BYTES
        slots = raw[start : start + copies * stride].view(copies, stride)
        self._guard = guard
        self._before, self._after = raw[:start], slots[:, size:]
        self._before.fill_(guard)
        self._after.fill_(guard)
        typed = slots.view(getattr(torch, operand.dtype))
        if operand.strides is None:
            stacked = typed[:, : size // typed.element_size()].view(copies, *operand.shape)
        else:
            slots.fill_(guard)
            stacked = typed.as_strided(
                (copies, *operand.shape), (typed.stride(0), *operand.strides)
            )
        self.stacked: Tensor = stacked
        """Every copy at once, along a new first axis."""
        # Detached, so that no library takes a copy for a view of something larger.
        self.copies: list[Tensor] = [copy.detach() for copy in self.stacked]
        # Kernels often prefetch past their input's end, which must not warm the next launch's.
        self.copies.reverse()

    def guards_changed(self) -> bool:
        return bool((self._before != self._guard).any() | (self._after != self._guard).any())


MAX_COPIES = 128
# An in-place kernel gets one launch a copy in a sample, and needs several to hide the events' cost.
_IN_PLACE_BYTES = 2 << 30
_STACKED_BYTES = 4 << 20
_NOT_LAUNCHED = object()


def count_copies(moved_bytes: int, device: LiveDevice, cache: Cache, in_place: bool) -> int:
    moved_bytes = max(moved_bytes, 1)
    copies = 1 if cache == "hot" else -(-ROTATION_CACHES * device.cache_bytes // moved_bytes)
    if in_place:
        if cache == "hot" and moved_bytes < device.cache_bytes:
            copies = device.cache_bytes // 2 // moved_bytes
        elif device.torch_device.type != "cpu":
            copies = max(copies, _IN_PLACE_BYTES // moved_bytes)
        copies = max(copies, 2)
    return max(min(copies, MAX_COPIES), 1)


class Rotation:
    def __init__(
        self,
        kernel: Kernel,
        inputs: Mapping[str, Operand],
        outputs: Mapping[str, Operand],
        device: LiveDevice,
        cache: Cache,
        overwrites: Mapping[str, str] | None = None,
        touched_bytes: int | None = None,
    ) -> None:
        """`touched_bytes` is for a kernel that reads only some of its inputs."""
        moved_bytes = touched_bytes or sum(e.bytes for e in (*inputs.values(), *outputs.values()))
        self.kernel, self.cache, self._overwrites = kernel, cache, overwrites or {}
        self.in_place = kernel.in_place or any(operand.mutable for operand in inputs.values())
        self.in_place |= kernel.bind_runs_forward
        self.copies = count_copies(moved_bytes, device, cache, self.in_place)
        full = cache == "hot" or self.copies * moved_bytes >= ROTATION_CACHES * device.cache_bytes
        self.repeatable = full and not self.in_place
        """Whether a copy may be launched again without an eviction or a restore in between."""

        self._device, self._inputs, self._outputs = device.torch_device, inputs, outputs
        self.fixed = {name for name, operand in inputs.items() if operand.fixed}
        self._buffers = {
            name: GuardedCopies(operand, self.copies, guard, self._device)
            for operands, guard in (
                (inputs, INPUT_GUARD),
                ({name: outputs[name] for name in kernel.buffers}, OUTPUT_GUARD),
            )
            for name, operand in operands.items()
        }
        self.operand_names = list(self._buffers)
        self._operands = [
            {name: buffer.copies[copy] for name, buffer in self._buffers.items()}
            for copy in range(self.copies)
        ]
        self._launches = [] if kernel.bind_runs_forward else list(map(kernel.bind, self._operands))
        self._backward_passes: dict[int, Launch] = {}
        """By copy, those whose forwards have run."""
        self.upcoming: Sequence[int] = (0,)
        """The copies whose forwards `restore_if_in_place` runs, if the kernel has one."""
        # Holding what each launch returned keeps an allocator from handing the same cached block
        # to the next one.
        self._returned: list[object] = [_NOT_LAUNCHED] * self.copies
        self._named: dict[int, tuple[object, Tensors]] = {}
        self._loaded: Tensors = {}

    def launch(self, copy: int) -> None:
        returned = (self._launches[copy] if self._launches else self._backward_pass(copy))()
        # Any other container could compute its items when they are read, after the timer.
        self._returned[copy] = returned if type(returned) in PLAIN else unpacked(returned)

    def run_forwards(self, copies: Sequence[int]) -> None:
        """A timer must call this first, or the launches on these copies would."""
        for copy in copies if self.kernel.bind_runs_forward else ():
            if copy not in self._backward_passes:
                self._backward_passes[copy] = self.kernel.bind(self._operands[copy])

    def drop_forwards(self) -> None:
        self._backward_passes.clear()

    def _backward_pass(self, copy: int) -> Launch:
        self.run_forwards((copy,))
        return self._backward_passes.pop(copy)

    def returned(self, copy: int) -> object:
        return self._returned[copy]

    def copies_of(self, name: str) -> list[torch.Tensor]:
        return self._buffers[name].copies

    def load(self, inputs: Tensors) -> None:
        if self.kernel.forget_weights is not None and not all(
            same_bits(inputs[k], v) for k, v in self._loaded.items() if k in self.fixed
        ):
            self.kernel.forget_weights()
        self._loaded = inputs
        self.restore()

    def restore(self) -> None:
        self.drop_forwards()
        for name, tensor in self._loaded.items():
            # Through .data, as a kernel would write: the tensor's version does not change.
            write(self._buffers[name].stacked.data, tensor)

    def write_first_copy(self, inputs: Tensors) -> None:
        """Until the next restore, or until the loaded inputs are written again."""
        for name, tensor in inputs.items():
            self._backward_passes.pop(0, None)
            write(self._buffers[name].copies[0].data, tensor)

    def restore_if_in_place(self) -> None:
        if self.in_place:
            self.restore()
            self.run_forwards(self.upcoming)

    def poison_inputs(self) -> None:
        """Until the next restore, so that work which runs too early shows in the outputs."""
        for name, operand in self._inputs.items():
            # A poisoned index would fault the device.
            if FACTS[operand.dtype].eps and not operand.fixed:
                poison(self._buffers[name].stacked)

    def poison_outputs(self, copies: Sequence[int]) -> None:
        """But not one that is an input, or a view of one."""
        everything = len(copies) == self.copies
        inputs = {self._buffers[k].stacked.untyped_storage().data_ptr() for k in self._inputs}
        if everything:
            for name in self.kernel.buffers:
                poison(self._buffers[name].stacked)
        for copy in copies:
            launched = self._returned[copy] is not _NOT_LAUNCHED
            outputs = self.outputs(copy) if launched else self._operands[copy]
            for name in self._outputs:
                done = name not in outputs or (everything and name in self.kernel.buffers)
                if not done and outputs[name].untyped_storage().data_ptr() not in inputs:
                    poison(outputs[name])

    def forget(self, copy: int | None = None) -> None:
        """Release the tensors returned by the launch on one copy, or by default on all copies."""
        self._named.clear()
        for each in range(self.copies) if copy is None else (copy,):
            self._returned[each] = _NOT_LAUNCHED

    def outputs(self, copy: int) -> Tensors:
        returned, operands = self._returned[copy], self._operands[copy]
        if copy not in self._named or self._named[copy][0] is not returned:
            named = name_outputs(
                returned, operands, self._outputs, self.kernel, self._overwrites, self._device
            )
            self._named[copy] = returned, named
        return self._named[copy][1]

    def outputs_alias(self, copy: int, other: int) -> bool:
        pairs = zip(self.outputs(copy).values(), self.outputs(other).values(), strict=True)
        return any(a.data_ptr() == b.data_ptr() for a, b in pairs)

    def clear_output_cache(self) -> None:
        """Call before more launches, or the cache of `outputs` keeps the old tensors alive."""
        self._named.clear()

    def distinct_outputs(self, copies: Sequence[int], most: int) -> Iterator[Tensors]:
        """The first copy's outputs, dense, then those of the next copies that differ from it."""
        named = [self.outputs(copy) for copy in copies]
        differs = [False] * len(named)
        for name, operand in self._outputs.items():
            if len(named) > 1 and not operand.random:
                tensors = [outputs[name] for outputs in named]
                differs = [a or b for a, b in zip(differs, _differing(tensors), strict=True)]
        chosen = [0, *(at for at, differing in enumerate(differs) if differing)]
        if len(chosen) == 1 < len(named) and any(out.random for out in self._outputs.values()):
            chosen.append(1)
        for at in chosen[:most]:
            yield {name: tensor.contiguous() for name, tensor in named[at].items()}

    def check_bounds(self) -> None:
        """Raise Wrong if a launch wrote where it should not have."""
        for name, buffer in self._buffers.items():
            if buffer.guards_changed():
                raise Wrong(f"it wrote out of bounds, into the guard band beside {name}")
        for name, tensor in self._loaded.items():
            if not may_change(self._inputs[name], self.kernel):
                now = self._buffers[name].stacked
                check_input_kept(name, now, tensor, self.kernel, self._outputs, self._overwrites)


def may_change(operand: Operand, kernel: Kernel) -> bool:
    """Under autograd, a kernel may reuse the memory of any activation or gradient."""
    return operand.mutable or (kernel.bind_runs_forward and not operand.shared)


def check_input_kept(
    name: str,
    now: Tensor,
    before: Tensor,
    kernel: Kernel,
    outputs: Mapping[str, Operand],
    overwrites: Mapping[str, str],
) -> None:
    """Raise Wrong if a launch changed an input that no output replaces."""
    if kernel.in_place and any(overwrites.get(output) == name for output in outputs):
        return
    if not same_bits(now, before.expand_as(now)):
        cause = (
            "which no output replaces"
            if kernel.in_place
            else "and is not declared to work in place, as a function is by in_place = True"
        )
        raise Wrong(f"it changed its input {name}, {cause}")


def _differing(tensors: Sequence[torch.Tensor]) -> list[bool]:
    """Which tensors differ bitwise from the first. Small ones are stacked, to save launches."""
    if tensors[0].nbytes > _STACKED_BYTES:
        return [False, *(not same_bits(tensor, tensors[0]) for tensor in tensors[1:])]
    stacked = as_integers(torch.stack(list(tensors))).reshape(len(tensors), tensors[0].numel())
    if torch.equal(stacked, stacked[:1].expand_as(stacked)):
        return [False] * len(tensors)
    return [bool(differing) for differing in (stacked != stacked[:1]).any(1).tolist()]
