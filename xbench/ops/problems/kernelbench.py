"""A KernelBench problem: a class `Model`, `get_inputs`, `get_init_inputs`, and sizes as globals."""

from __future__ import annotations

import ast
import dataclasses
import functools
import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from types import ModuleType
from typing import TYPE_CHECKING, Any

from xbench import snapshot
from xbench.errors import UsageError
from xbench.ops.interface import Function, Operand
from xbench.ops.problems.allclose import Rule
from xbench.ops.traced.op import TracedOp, keywords_of
from xbench.schema.case import Case, Param

if TYPE_CHECKING:
    from xbench.ops.problems.model import Model

_numbers = itertools.count(1)


class ModelOp(TracedOp):
    """Its inputs are the arguments of `forward`, and then the model's parameters and buffers."""

    is_problem = True

    def __init__(self, name: str, module: ModuleType, source: str) -> None:
        if not callable(getattr(module, "get_inputs", None)):
            raise UsageError(f"{source} has a class Model, but no function get_inputs: add one.")
        self._file = str(module.__file__)
        self._text = snapshot.read(self._file)
        sizes = {
            target.id: value
            for target, _, _ in _literal_assignments(ast.parse(self._text))
            if type(value := getattr(module, target.id, None)) is int
            and not target.id.startswith("_")
        }
        super().__init__(name, _any_arguments, self._arguments, source=source, keywords=sizes)

    def model(self, params: Mapping[str, Param], meta: bool = False) -> Model:
        return _model(self, tuple(params.items()), meta)

    def module_with(self, sizes: Mapping[str, Param]) -> ModuleType:
        """The file run again with these sizes, so that the globals made from them follow."""
        tree = ast.parse(self._text)
        for target, values, at in _literal_assignments(tree):
            if sizes.get(target.id, self.keywords.get(target.id)) != self.keywords.get(target.id):
                values[at] = ast.copy_location(ast.Constant(sizes[target.id]), target)
        # torch.compile finds a function's globals by its module's name.
        name = f"xbench_problem_{next(_numbers)}"
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = self._file
        with redirect_stdout(sys.stderr):
            exec(compile(tree, self._file, "exec", dont_inherit=True), vars(module))
        return module

    def _arguments(self, **params: Param) -> dict[str, Any]:
        import torch

        return self.model(params, torch.empty(0).is_meta).arguments()

    def reference_of(self, params: Mapping[str, Param], meta: bool = False) -> Function:
        return self.model(params, meta).call

    def described(
        self, inputs: dict[str, Operand], params: Mapping[str, Param], meta: bool
    ) -> dict[str, Operand]:
        model = self.model(params, meta)
        return inputs | {
            name: dataclasses.replace(
                inputs[name],
                shared=True,
                fixed=True,
                mutable=inputs[name].mutable or weight.is_buffer,
            )
            for name, weight in model.weights.items()
        }

    def hard_cases(
        self, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
    ) -> Iterator[Case]:
        yield from super().hard_cases(dtypes, given, varied)
        yield from (self.case((), dtype, given) for dtype in dtypes)

    def allclose(self, case: Case) -> Rule:
        tolerance = 1e-4 if case.dtype == "float32" else 1e-2
        return Rule("KernelBench", tolerance, tolerance, infinities=(math.inf, -math.inf))


def _any_arguments(**arguments: object) -> None:
    """Only its signature is used, as the reference depends on the sizes."""


# Two, for a case's model with values and without. A folder's models would not all fit in memory.
@functools.lru_cache(maxsize=2)
def _model(op: ModelOp, sizes: tuple[tuple[str, Param], ...], meta: bool) -> Model:
    from xbench.ops.problems.model import Model, building_on

    with building_on("meta" if meta else "cpu"):
        module = op.module_with(dict(sizes))
        return Model(module, list(keywords_of(module.Model))[1:])


def _literal_assignments(tree: ast.Module) -> Iterator[tuple[ast.Name, Any, Any]]:
    """Each global that is given a value with no name in it, and where in the tree that value is."""
    for node in tree.body:
        if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
            continue
        first = node.targets[0] if isinstance(node, ast.Assign) else node.target
        places: list[tuple[ast.expr, Any, Any]] = [(first, vars(node), "value")]
        if isinstance(first, ast.Tuple) and isinstance(node.value, ast.Tuple):
            values = node.value.elts
            places = [(each, values, at) for at, each in enumerate(first.elts[: len(values)])]
        for target, holder, at in places:
            is_literal = not any(isinstance(each, ast.Name) for each in ast.walk(holder[at]))
            if isinstance(target, ast.Name) and is_literal:
                yield target, holder, at
