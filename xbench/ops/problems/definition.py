"""A Definition of flashinfer-bench or SOL-ExecBench, with its Workloads as cases."""

from __future__ import annotations

import functools
import itertools
import linecache
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from types import ModuleType
from typing import Any

from xbench.dtypes import DTYPES, FACTS, parse_dtype
from xbench.errors import UsageError, unknown
from xbench.ops.interface import Function, Operand
from xbench.ops.problems.allclose import Rule
from xbench.ops.traced.op import TracedOp
from xbench.protocol.problem_formats import (
    ConstantAxis,
    Definition,
    DerivedAxis,
    ScalarInput,
    TensorSpec,
    VariableAxis,
    Workload,
)
from xbench.schema.case import Case, Param
from xbench.user_code import describe

WORKLOAD = "workload"
"""The parameter that names a case's Workload. It is empty for a case that has none."""
_DEFAULT_SIZE = 16
_numbers = itertools.count(1)


class DefinitionOp(TracedOp):
    """Its variable axes are sizes, and its scalar inputs are parameters."""

    is_problem = True

    def __init__(self, name: str, definition: Definition, source: str) -> None:
        self.definition = definition
        self.workloads: Mapping[str, Workload] = {}
        specs = {**definition.inputs, **definition.outputs}
        for each, spec in specs.items():
            if spec.dtype not in FACTS:
                raise UsageError(f"{source}: {each} is {spec.dtype}, which xbench cannot check.")
        if all(spec.shape is None for spec in definition.inputs.values()):
            raise UsageError(f"{source}: none of its inputs is a tensor.")
        keywords: dict[str, object] = {
            k: _DEFAULT_SIZE for k, v in definition.axes.items() if isinstance(v, VariableAxis)
        }
        if definition.custom_inputs_entrypoint is None:
            keywords |= {
                k: default_scalar(v) for k, v in definition.inputs.items() if v.shape is None
            }
        keywords[WORKLOAD] = ""
        super().__init__(name, self._call, self._arguments, source=source, keywords=keywords)

    def params_of(self, name: str) -> dict[str, Param]:
        """Those of a Workload's case."""
        workload = self.workloads[name]
        scalars = {k: v.value for k, v in workload.inputs.items() if isinstance(v, ScalarInput)}
        given = {**workload.axes, **scalars, WORKLOAD: name}
        return {key: value for key, value in given.items() if key in self.keywords}

    def workload_of(self, params: Mapping[str, Param]) -> Workload:
        if not (name := str(params[WORKLOAD])):
            return Workload(axes={}, inputs={}, from_trace=True)
        if name not in self.workloads:
            raise unknown("workload", name, self.workloads)
        return self.workloads[name]

    def case(self, shape: Sequence[int], dtype: object, params: Mapping[str, object]) -> Case:
        if parse_dtype(dtype) != (own := self.default_dtypes(hard=False)[0]):
            raise UsageError(f"{self.source} states its dtypes, so it is {own}: drop --dtype.")
        return super().case(shape, dtype, params)

    @functools.cached_property
    def own_dtype(self) -> str | None:
        tensors = (spec for spec in self.definition.inputs.values() if spec.shape is not None)
        return next((spec.dtype for spec in tensors if spec.dtype in DTYPES), None)

    def axes(self, params: Mapping[str, Param]) -> dict[str, int]:
        all_axes = self.definition.axes.items()
        found = {k: v.value for k, v in all_axes if isinstance(v, ConstantAxis)}
        found |= {k: int(params[k]) for k, v in all_axes if isinstance(v, VariableAxis)}
        for name, axis in all_axes:
            if isinstance(axis, DerivedAxis):
                try:
                    # The file's reference is run too, so this trusts it no further.
                    found[name] = int(value := eval(axis.expression, {"__builtins__": {}}, found))
                    if value != found[name]:
                        raise ValueError(f"{value} is not a whole number")
                except Exception as error:
                    raise UsageError(
                        f"{self.source}: the axis {name} = {axis.expression}: {describe(error)}"
                    ) from None
        if negative := [name for name, size in found.items() if size < 0]:
            raise UsageError(f"{self.source}: the axis {negative[0]} must be 0 or more.")
        return found

    def _find_operands(
        self, dtype: str | None, params: tuple[tuple[str, Param], ...]
    ) -> dict[str, Operand]:
        axes = self.axes(dict(params))
        return {
            name: Operand(tuple(int(axes.get(str(axis), axis)) for axis in spec.shape), spec.dtype)
            for name, spec in self.definition.inputs.items()
            if spec.shape is not None
        }

    @functools.cached_property
    def module(self) -> ModuleType:
        # torch.compile finds a function's globals by its module's name.
        name, text = f"xbench_reference_{next(_numbers)}", self.definition.reference
        module, file = ModuleType(name), f"{self.source}/reference"
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        sys.modules[name] = module
        with redirect_stdout(sys.stderr):
            exec(compile(text, file, "exec", dont_inherit=True), vars(module))
        return module

    def reference_of(self, params: Mapping[str, Param], meta: bool = False) -> Function:
        if not callable(getattr(self.module, "run", None)):
            raise NameError("it defines no function `run`")
        return self._call

    def _call(self, **arguments: Any) -> dict[str, Any]:
        import torch

        outputs = self.definition.outputs
        returned = self.module.run(*(arguments[name] for name in self.definition.inputs))
        if isinstance(returned, Mapping):
            returned = [returned[name] for name in outputs]
        values = returned if isinstance(returned, tuple | list) else [returned]
        if len(values) != len(outputs):
            raise ValueError(f"it returns {len(values)} values for {len(outputs)} outputs")
        device = next(v.device for v in arguments.values() if isinstance(v, torch.Tensor))
        return {
            name: torch.as_tensor(value, dtype=getattr(torch, spec.dtype), device=device)
            for (name, spec), value in zip(outputs.items(), values, strict=True)
        }

    def _arguments(self, **params: Param) -> dict[str, Any]:
        from xbench.ops.problems.workload_inputs import make_inputs

        return make_inputs(self, params)

    def allclose(self, case: Case) -> Rule:
        if (workload := self.workload_of(case.params)).from_trace:
            return Rule("flashinfer-bench", 0.01, 0.01)
        given = workload.tolerance
        return Rule(
            "SOL-ExecBench",
            given.max_atol,
            given.max_rtol,
            given.required_matched_ratio,
            given.max_error_cap,
            (-math.inf,) * given.allow_negative_inf,
        )


def default_scalar(spec: TensorSpec) -> Param:
    return 1.0 if FACTS[spec.dtype].eps else False if spec.dtype == "bool" else 1
