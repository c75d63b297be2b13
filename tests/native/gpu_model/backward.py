"""The norms' backward: cases that reach every kernel, and their check against float64 autograd."""

import ctypes
import itertools
import math
import random
from dataclasses import dataclass

import torch

from tests.native.gpu_model.driver import GUARD, GUARD_BYTES
from xbench.backends.native import abi
from xbench.dtypes import FACTS
from xbench.measure.check.reference import Reference
from xbench.ops.interface import Unsuitable
from xbench.ops.registry import find_op

DTYPES = ("float16", "bfloat16", "float32")
OPS = ("rmsnorm", "layernorm")
EPS32 = 2.0**-24


@dataclass(frozen=True)
class BackwardCase:
    op: str
    rows: int
    cols: int
    dtype: str
    residual: bool = False
    weight_offset: float = 0
    float32_weights: bool = False
    gap: int = 0
    """Elements between the rows of x."""
    shifted: str = ""
    """The tensor that starts one element past an aligned address, or "all"."""

    @property
    def saved(self):
        return "residual_out" if self.residual else "x"

    def operands(self):
        """The shape and the dtype of each."""
        rows = (self.rows, self.cols), self.dtype
        per_row = (self.rows,), "float32"
        weights = (self.cols,), "float32" if self.float32_weights else self.dtype
        return {
            self.saved: rows,
            "grad_y": rows,
            "grad_x": rows,
            "rstd": per_row,
            "weight": weights,
            "grad_weight": weights,
            **({"grad_residual_out": rows} if self.residual else {}),
            **({"mean": per_row, "grad_bias": weights} if self.op == "layernorm" else {}),
        }

    def arguments(self, tensors, workspace):
        return abi.Args(
            struct_bytes=ctypes.sizeof(abi.Args),
            op=abi.OPS[f"{self.op}_backward"],
            dtype=FACTS[self.dtype].abi_code,
            rows=self.rows,
            cols=self.cols,
            inner=1,
            workspace=workspace.data_ptr(),
            workspace_bytes=workspace.nbytes,
            float32_weights=self.float32_weights,
            weight_offset=self.weight_offset,
            row_stride=self.gap and self.cols + self.gap,
            **{name: tensor.data_ptr() for name, tensor in tensors.items()},
        )


def random_cases(shapes, seed, each):
    """Both ops on every shape, in `each` of the dtypes and in a random form."""
    rng = random.Random(seed)
    for (rows, cols), op in itertools.product(shapes, OPS):
        for dtype in rng.sample(DTYPES, each):
            odd = rng.random() < 0.15
            yield BackwardCase(
                *(op, rows, cols, dtype),
                residual=rng.random() < 0.5,
                weight_offset=rng.choice((0, 1, -0.25)),
                float32_weights=rng.random() < 0.5,
                gap=rng.choice((0, 0, 8, 3 if odd else 2 * cols)),
                shifted=rng.choice(("all", "x", "weight", "grad_y", "grad_x")) if odd else "",
            )


class BackwardDriver:
    def __init__(self, library, device, before_launch=lambda tensors, args: None):
        self.library, self.device, self.before_launch = library, torch.device(device), before_launch
        # The kernels may rely on nothing in it, so it starts as NaN.
        self.workspace = torch.full((abi.BACKWARD_WORKSPACE_BYTES // 4,), math.nan, device=device)

    def place(self, case, inputs):
        """Returns the operands, the memory that each spans, and the guard bands around those."""
        tensors, spans, guards = {}, [], []
        for name, (shape, dtype_name) in case.operands().items():
            dtype = getattr(torch, dtype_name)
            gap = case.gap if name == "x" and case.rows else 0
            start = GUARD_BYTES + dtype.itemsize * (case.shifted in (name, "all"))
            end = start + (math.prod(shape) + (case.rows - 1) * gap) * dtype.itemsize
            memory = torch.full((end + GUARD_BYTES,), GUARD, dtype=torch.uint8, device=self.device)
            spans.append(memory[start:end].view(dtype).fill_(math.nan))
            guards += [memory[:start], memory[end:]]
            tensors[name] = spans[-1].as_strided(shape, (case.cols + gap, 1)[-len(shape) :])
            if name in inputs:
                tensors[name].copy_(inputs[name])
        return tensors, spans, guards

    def run(self, case, inputs):
        tensors, spans, guards = self.place(case, inputs)
        args = case.arguments(tensors, self.workspace)
        self.before_launch(spans, args)
        assert self.library.xbench_launch(ctypes.byref(args)) == 0, case
        assert torch.cat(guards).eq(GUARD).all(), f"{case} wrote outside its tensors"
        return {name: tensor for name, tensor in tensors.items() if name not in inputs}

    def draw(self, case):
        """Rows of different scales and means, and what a forward would save of them."""
        generator = torch.Generator(self.device).manual_seed(case.rows + case.cols)

        def normal(*shape):
            return torch.randn(shape, generator=generator, device=self.device)

        x = (normal(case.rows, case.cols) + normal(case.rows, 1)) * normal(case.rows, 1).exp()
        inputs = {case.saved: x, "grad_y": normal(*x.shape) + 0.5, "weight": normal(case.cols)}
        if case.residual:
            inputs["grad_residual_out"] = normal(*x.shape)
        dtypes = {name: getattr(torch, dtype) for name, (_, dtype) in case.operands().items()}
        inputs = {name: tensor.to(dtypes[name]) for name, tensor in inputs.items()}
        mean, rstd = _statistics(case, inputs[case.saved].double())
        saved = {"rstd": rstd, **({"mean": mean} if case.op == "layernorm" else {})}
        return inputs | {name: tensor.float().flatten() for name, tensor in saved.items()}

    def check(self, case):
        inputs = self.draw(case)
        outputs = self.run(case, inputs)
        expected = _gradients(case, inputs)
        for name, actual in outputs.items():
            exact, terms = expected[name]
            info = torch.finfo(actual.dtype)
            rounding = exact.abs().clamp(min=info.tiny).log2().floor().exp2() * info.eps / 2
            error = (actual.double() - exact).abs()
            assert (error <= rounding + 16 * EPS32 * terms).all(), f"{case}: {name} is wrong"
        return outputs


def _statistics(case, x):
    mean = x.mean(1, keepdim=True) * (case.op == "layernorm")
    return mean, ((x - mean).square().mean(1, keepdim=True) + 1e-5).rsqrt()


def _gradients(case, inputs):
    """Each exact gradient, and the size of its terms, to which float32's error is relative."""
    x = inputs[case.saved].double().requires_grad_()
    weight = (inputs["weight"].float() + case.weight_offset).double().requires_grad_()
    grad_y = inputs["grad_y"].double()
    added = inputs["grad_residual_out"].double() if case.residual else torch.zeros_like(grad_y)
    mean, rstd = _statistics(case, x)
    ((x - mean) * rstd * weight).backward(grad_y)
    with torch.no_grad():
        # The saved mean is rounded, which moves the whole normalised row.
        size, g = ((x - mean).abs() + mean.abs()) * rstd, (grad_y * weight).abs()
        terms = g + g.mean(1, keepdim=True) + size * (g * size).mean(1, keepdim=True)
        return {
            "grad_x": (x.grad + added, terms * rstd + added.abs()),
            "grad_weight": (weight.grad, (grad_y.abs() * size).sum(0)),
            "grad_bias": (grad_y.sum(0), grad_y.abs().sum(0)),
        }


def no_rows_give_zero_gradients(driver):
    for op, dtype, cols in itertools.product(OPS, DTYPES[1:], (0, 5, 1024)):
        case = BackwardCase(op, 0, cols, dtype, float32_weights=cols == 5)
        outputs = driver.run(case, {"weight": torch.ones(cols)})
        assert outputs["grad_weight"].eq(0).all()
        assert op == "rmsnorm" or outputs["grad_bias"].eq(0).all()


def a_huge_constant_row_has_finite_gradients(driver):
    """mean * rstd overflows, which must not reach the sums through lanes past the row's end."""
    for rows, cols in ((3, 40), (3, 21), (1500, 40), (1500, 21), (1100, 142)):
        x, grad_y = torch.full((rows, cols), 2.0**126), torch.ones(rows, cols)
        inputs = {"x": x, "grad_y": grad_y, "weight": torch.ones(cols), "mean": x[:, 0]}
        case = BackwardCase("layernorm", rows, cols, "float32")
        outputs = driver.run(case, inputs | {"rstd": torch.full((rows,), 256.0)})
        assert outputs["grad_x"].abs().max() <= 256 * 4 * EPS32
        assert outputs["grad_weight"].eq(0).all() and outputs["grad_bias"].eq(rows).all()


def a_nan_spoils_only_its_row_and_its_column(driver):
    for rows, cols in ((5, 72), (900, 72), (900, 67), (1100, 282)):
        case = BackwardCase("layernorm", rows, cols, "bfloat16")
        inputs = driver.draw(case)
        inputs["grad_y"][3, 9] = math.nan
        outputs = driver.run(case, inputs)
        assert outputs["grad_x"][3].isnan().all() and outputs["grad_x"].isnan().sum() == cols
        for name in ("grad_weight", "grad_bias"):
            assert outputs[name].isnan().nonzero().tolist() == [[9]]


def hard_values_pass_the_checker(driver):
    shapes = itertools.cycle([(5, 3), (9, 264), (600, 8)])
    for op, residual, dtype in zip(OPS * 2, (False, True, True, False), DTYPES * 2, strict=False):
        case = BackwardCase(op, *next(shapes), dtype, residual)
        found = find_op(f"{op}_backward")
        op_case = found.for_case(found.case((case.rows, case.cols), dtype, {"residual": residual}))
        for input_set in op_case.hard_input_sets(seed=0):
            try:
                inputs = input_set.tensors(driver.device)
            except Unsuitable:
                continue
            Reference(op_case, inputs).check(driver.run(case, inputs))


EXACT = [
    hard_values_pass_the_checker,
    no_rows_give_zero_gradients,
    a_huge_constant_row_has_finite_gradients,
    a_nan_spoils_only_its_row_and_its_column,
]
SHAPES = [
    *((1, 1), (2, 3), (1, 4096), (7, 100), (33, 64), (40, 768), (21, 1001), (5, 7168), (3, 20000)),
    *((2000, 8), (1300, 21), (700, 128), (601, 264), (100, 1024), (61, 2880), (45, 4099)),
    *((23, 4096), (17, 8200), (9, 16384), (5, 70000)),
    *((1070, 203), (141, 4099), (150, 1002), (90, 1001), (75, 522), (29, 6148)),
]
