"""The session of every in-process backend."""

import time
from typing import cast

import torch

from xbench.errors import Wrong
from xbench.measure import advice
from xbench.measure.check.checker import Checker
from xbench.measure.check.layouts import check_layout
from xbench.measure.check.only_pytorch import only_pytorch
from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.devices.base import LiveDevice
from xbench.measure.session import Kernel, Method, Session
from xbench.measure.timing import timer_for
from xbench.measure.timing.new_inputs import NewInputTimer, shifted
from xbench.measure.timing.quiet import wait_until_quiet
from xbench.measure.timing.rotation import Rotation
from xbench.ops.bits import as_integers, same_bits
from xbench.ops.interface import Layout, OpCase, Operand, Tensors, gradient_of
from xbench.schema.result import Cache, Explanation, LayoutCheck

# A fault that shows only on some calls needs several calls. Slow kernels get the minimum.
_MAX_CALLS, _MIN_CALLS, _CALLS_S = 12, 2, 0.01
_MAX_DISTINCT = 4


class KernelSession(Session):
    def __init__(self, kernel: Kernel, op_case: OpCase, device: LiveDevice, cache: Cache) -> None:
        self.timed = not kernel.emulated
        self.implementation = kernel.implementation
        self.hint, self.hint_on_truncating = kernel.hint, kernel.hint_on_truncating
        self._first_call_s = kernel.first_call_s or None
        self._device = device
        self._derivative = op_case.signature.derivative
        touched_bytes = None if self._derivative is None else op_case.bytes_moved
        self._rotation = Rotation(
            kernel,
            op_case.inputs,
            op_case.outputs,
            device,
            cache,
            op_case.overwrites,
            touched_bytes,
        )
        self._timer = timer_for(self._rotation, device)
        self._on_cpu = device.torch_device.type == "cpu"

    def run(self, inputs: Tensors) -> Tensors:
        self._rotation.load(inputs)
        outputs = self._call()
        self._rotation.check_bounds()
        return outputs

    def check(self, checker: Checker) -> None:
        checker.accept(outputs := self.run(checker.reference.inputs))
        self._check_twins(outputs, checker)
        deadline = time.monotonic() + _CALLS_S * (10 if self._on_cpu else 1)
        for call in range(1, _MAX_CALLS):
            if call >= _MIN_CALLS and time.monotonic() > deadline:
                break
            checker.accept(self._call())
        self._timer.check_waits(checker)
        self._rotation.check_bounds()
        self._check_small_changes(checker)

    def _check_twins(self, outputs: Tensors, checker: Checker) -> None:
        """Autograd gives each input a gradient, also where the op has one tensor for two."""
        if self._derivative is None or not self._rotation.kernel.bind_runs_forward:
            return
        returned = cast("dict[str, torch.Tensor | None]", self._rotation.returned(0))
        for twin, first in self._derivative.twins.items():
            if (own := returned[gradient_of(twin)]) is None:
                raise Wrong(f"it gives no gradient for {twin}")
            if not same_bits(own := own.contiguous(), outputs[gradient_of(first)]):
                try:
                    checker.reference.check(outputs | {gradient_of(first): own})
                except Wrong as error:
                    raise Wrong(f"as the gradient of {twin}, {error}") from None

    def _check_small_changes(self, checker: Checker) -> None:
        """A kernel may remember results by a version, a sum, or a few values of some inputs."""
        inputs = checker.reference.inputs
        # What a forward saved would not follow a change in its inputs.
        for name in inputs if self._derivative is None else self._derivative.incoming:
            tensor = inputs[name]
            is_fixed = checker.reference.op_case.inputs[name].fixed
            if is_fixed or not tensor.is_floating_point() or tensor.numel() < 2:
                continue
            at = (tensor.numel() - 1) * 3 // 7
            changed = {**inputs, name: tensor.clone()}
            pair = as_integers(changed[name]).view(-1)[at : at + 2]
            pair.copy_(pair.flip(0))
            try:
                outputs = self._call(changed)
            except Exception:
                # The swap may have left the op's domain, as for a matrix that must be symmetric.
                if checker.reference.accepts(changed):
                    raise
                outputs = None
            # The change need not show in a right result, so the reference decides.
            if outputs and checker.repeats(outputs) and not same_bits(changed[name], tensor):
                try:
                    checker.reference.check_with(changed, outputs)
                except Wrong as error:
                    raise Wrong(
                        "it returned a remembered (cached) result after two elements of "
                        f"{name} had been swapped: {error}"
                    ) from None
            self._rotation.write_first_copy(inputs)

    def start_timing(self, checker: Checker) -> None:
        on_new_inputs = NewInputTimer(self._rotation, self._device, checker.reference.inputs)
        if on_new_inputs.is_needed(checker.reference.accepts):
            self._timer = on_new_inputs
        self._rotation.restore_if_in_place()
        self._timer.start_timing(checker.accepts)

    def samples(self, count: int) -> list[float]:
        return [self._timer.sample() for _ in range(count)]

    def check_sample(self, checker: Checker) -> None:
        if checker.is_slow:
            return
        used = self._timer.used
        for outputs in self._rotation.distinct_outputs(used, _MAX_DISTINCT):
            checker.accept_quickly(outputs)
        # A graph's launches are fixed, but a function could skip its work next time.
        if self._timer.method != "graph":
            self._rotation.poison_outputs(used)

    def recheck(self, checker: Checker) -> None:
        rotation, timer = self._rotation, self._timer
        rotation.check_bounds()
        outputs = checker.reference.op_case.outputs
        # A random output must also differ from one replay to the next.
        for most in (_MAX_DISTINCT, 1)[: 1 + any(out.random for out in outputs.values())]:
            rotation.poison_outputs(range(rotation.copies))
            rotation.load(checker.reference.inputs)
            self._device.synchronize()
            timer.replay()
            for distinct in rotation.distinct_outputs(timer.used, most):
                checker.accept(distinct)
        rotation.check_bounds()

    def check_layout(self, checker: Checker, layout: Layout) -> LayoutCheck | None:
        return check_layout(self._rotation.kernel, self._device, checker, layout)

    def method(self) -> Method:
        timer, rotation = self._timer, self._rotation
        warnings = list(timer.warnings)
        if len(timer.used) > 1 and rotation.outputs_alias(*timer.used[:2]):
            warnings.append(advice.ONE_OUTPUT)
        return Method(
            timer.method,
            rotation.cache,
            timer.launches,
            timer.wall_us,
            warnings,
            timer.overlapped_us,
        )

    def warnings(self) -> list[str]:
        rotation = self._rotation
        found = list(rotation.kernel.warnings)
        if rotation.kernel.is_solution and self._derivative is None:
            rotation.restore()
            rotation.forget(0)
            rotation.poison_outputs((0,))
            own = {name: rotation.copies_of(name)[0] for name in rotation.operand_names}
            if only_pytorch(lambda: rotation.launch(0), own, lambda: rotation.outputs(0)):
                found.append(advice.NO_OWN_KERNEL)
        return found

    def first_call_s(self) -> float | None:
        return self._first_call_s

    def explain(self) -> Explanation:
        from xbench.measure.explain.profiling import explain

        return explain(self._rotation, self._device)

    def profile(self, name: str) -> None:
        self._rotation.restore()
        self._rotation.run_forwards((0,))
        if self._rotation.cache == "cold":
            self._device.evict()
        self._device.synchronize()
        with self._device.profiling(name):
            self._rotation.launch(0)

    def _call(self, other_inputs: "Tensors | None" = None) -> Tensors:
        rotation = self._rotation
        rotation.poison_outputs((0,))
        # An output that the kernel allocates now tends to get the block that was just poisoned.
        rotation.forget(0)
        rotation.restore_if_in_place()
        rotation.write_first_copy(other_inputs or {})
        self._device.synchronize()
        began = time.perf_counter()
        rotation.launch(0)
        self._device.synchronize()
        self._first_call_s = self._first_call_s or time.perf_counter() - began
        live = rotation.outputs(0)
        if not self._on_cpu:
            return {name: tensor.contiguous() for name, tensor in live.items()}
        on_return = {name: tensor.clone().contiguous() for name, tensor in live.items()}
        if self.timed:
            wait_until_quiet()
        for name, tensor in live.items():
            if not same_bits(tensor, on_return[name]):
                raise Wrong(
                    f"it works on a side thread, outside the timer: {name} was still being "
                    "written after the call had returned. Wait for the thread"
                )
        return on_return


def load_own_kernels(device: LiveDevice, timed: bool) -> None:
    """Open an accelerator and run a trivial session, as each kernel's first launch is slow."""
    if not isinstance(device, Accelerator):
        return
    device.select()
    operand = Operand((64,), "bfloat16")
    kernel = Kernel(lambda own: lambda: own["x"].flip(0))
    rotation = Rotation(kernel, {"x": operand}, {"y": operand}, device, "cold")
    halves = torch.full((64,), 0.5, dtype=torch.bfloat16, device=device.torch_device)
    rotation.load({"x": shifted(halves, 1)})
    if timed:
        timer = timer_for(rotation, device)
        timer.start_timing(None)
        timer.sample()
    rotation.poison_inputs()
    rotation.restore()
    rotation.check_bounds()
