"""An op that is a reference and a function that makes its inputs. This does not load PyTorch."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import create_model

from xbench.dtypes import DTYPES, DType, parse_dtype
from xbench.errors import UsageError, listed, unknown
from xbench.ops.interface import (
    MAX_ELEMENTS,
    Function,
    OpCase,
    Operand,
    Operation,
    Parameters,
    Signature,
)
from xbench.ops.traced import sizes
from xbench.schema.case import Case, Param

if TYPE_CHECKING:
    from xbench.ops.problems.allclose import Rule

Shapes = Mapping[str, tuple[int, ...]]
# make_inputs gets these from xbench, so they are no parameters.
_GIVEN = ("dtype", "device")


class TracedOp(Operation):
    def __init__(
        self,
        name: str,
        reference: Function,
        make_inputs: Function,
        *,
        source: str | None = None,
        flops: Function | int | None = None,
        bytes_moved: Function | int | None = None,
        first_shape: Function | None = None,
        keywords: Mapping[str, object] | None = None,
    ) -> None:
        """The functions after `source` take any of `make_inputs`'s keywords.

        `first_shape` lets a built-in op's cases be listed without PyTorch. It may raise UsageError.
        `keywords` has the defaults of a `make_inputs` that takes only `**keywords`.
        """
        self.name, self.reference, self.make_inputs = name, reference, make_inputs
        self.source = source or name
        """What messages call it."""
        self.flops, self.stated_bytes, self._first_shape = flops, bytes_moved, first_shape
        for role, function in (("reference", reference), ("make_inputs", make_inputs)):
            if not callable(function):
                raise UsageError(f"{self.source}: {role} must be a function, not {function!r}.")
        self.keywords = keywords_of(make_inputs) if keywords is None else dict(keywords)
        fields: dict[str, Any] = {}
        for key, default in self.keywords.items():
            if default is inspect.Parameter.empty and key not in _GIVEN:
                raise UsageError(f"{self.source}: give make_inputs's {key} a default, as {key}=64.")
            finite = type(default) is not float or math.isfinite(default)
            if type(default) in (bool, int, float, str) and finite and key not in _GIVEN:
                fields[key] = type(default), default
        self.Parameters = create_model("Parameters", __base__=Parameters, **fields)
        self.sizes = tuple(key for key, (kind, _) in fields.items() if kind is int)
        self._operands = functools.lru_cache(maxsize=None)(self._find_operands)

    def __reduce__(self) -> tuple[Function, tuple[object, ...]]:
        """Its `Parameters` and its cache cannot be pickled, and are made again."""
        counts: dict[str, Any] = {"flops": self.flops, "bytes_moved": self.stated_bytes}
        return functools.partial(TracedOp, **counts), (self.name, self.reference, self.make_inputs)

    @functools.cached_property
    def keyword_dtype(self) -> DType | None:
        """The default of `make_inputs`'s `dtype`, if it has one that a case can have."""
        default = self.keywords.get("dtype", "")
        try:
            return "float16" if default in (None, inspect.Parameter.empty) else parse_dtype(default)
        except UsageError:
            return None

    def default_dtypes(self, hard: bool) -> Sequence[str]:
        if self.keyword_dtype is not None:
            return DTYPES if hard else [self.keyword_dtype]
        return [self.own_dtype or "float32"]

    @functools.cached_property
    def own_dtype(self) -> str | None:
        """With no `dtype` keyword, that of the first input which has one that a case can have."""
        operands = self._operands(None, tuple(self.defaults().items()))
        return next((each.dtype for each in operands.values() if each.dtype in DTYPES), None)

    def case(self, shape: Sequence[int], dtype: object, params: Mapping[str, object]) -> Case:
        """A `shape` gives the sizes that it can. With none, the sizes give the shape."""
        filled, parsed = self.parameters(params), parse_dtype(dtype)
        if self.keyword_dtype is None and self.own_dtype is None and parsed != "float32":
            raise UsageError(f"{self.source} has no input that could be {parsed}: drop --dtype.")
        if shape:
            first = functools.partial(self._first_of, parsed)
            filled = sizes.fitted(
                lambda each: {"": first(each)}, {"": tuple(shape)}, filled, self.free(params)
            )
        found = self._first_of(parsed, filled)
        if shape and found != tuple(shape):
            raise UsageError(
                f"no sizes were found that give {self.name} the shape {list(shape)}. Use --size "
                f"with {listed(self.sizes) or 'a keyword of make_inputs'}."
            )
        case = Case(op=self.name, shape=found, dtype=parsed, params=filled)
        # A problem that is too large costs one row instead.
        if case.elements > MAX_ELEMENTS and not self.is_problem:
            raise UsageError(f"{case} is too large for any memory: the limit is 2^38 elements.")
        return case

    def case_of(self, tensors: Mapping[str, Operand], params: Mapping[str, object]) -> Case:
        """The case whose inputs come nearest to these."""
        floats = (each.dtype for each in tensors.values() if each.dtype in DTYPES)
        wanted, candidates = {name: each.shape for name, each in tensors.items()}, []
        for dtype in dict.fromkeys([*self.default_dtypes(hard=False), *floats]):

            def shapes(filled: Mapping[str, Param], dtype: str = dtype) -> Shapes:
                return {k: v.shape for k, v in self._operands(dtype, tuple(filled.items())).items()}

            filled = sizes.fitted(shapes, wanted, self.parameters(params), self.free(params))
            candidates.append(self.case((), dtype, filled))

        def other_dtypes(case: Case) -> int:
            return sum(
                k in tensors and v.dtype != tensors[k].dtype for k, v in self.inputs(case).items()
            )

        return min(candidates, key=other_dtypes)

    def free(self, given: Mapping[str, object]) -> list[str]:
        return [name for name in self.sizes if name not in given]

    def inputs(self, case: Case) -> dict[str, Operand]:
        return self._operands(case.dtype, tuple(case.params.items()))

    def for_case(self, case: Case, signature: Signature | None = None) -> OpCase:
        from xbench.ops.traced.op_case import TracedCase
        from xbench.ops.traced.signature import find_signature

        return TracedCase(self, case, signature or find_signature(self, case))

    def hard_cases(
        self, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
    ) -> Iterator[Case]:
        for dtype in dtypes:
            yield from sizes.hard_cases(self, dtype, given, varied)

    def accepted(self, dtype: object, params: Mapping[str, object]) -> Case | None:
        """A small case that xbench chose, if the reference runs on it and stays finite."""
        try:
            case = self.case((), dtype, params)
        except UsageError:
            return None
        if self._first_shape is not None:
            return case
        from xbench.ops.traced.arguments import runs

        return case if runs(self, case) else None

    def parameters(self, params: Mapping[str, object]) -> dict[str, Param]:
        for name in params.keys() - self.Parameters.model_fields.keys():
            raise unknown(f"size or parameter of {self.name}:", name, self.Parameters.model_fields)
        return super().parameters(params)

    def flag_of(self, parameter: str) -> str:
        return f"--size {parameter}" if parameter in self.sizes else super().flag_of(parameter)

    def flags_of(self, params: Mapping[str, object]) -> list[str]:
        given = ",".join(f"{name}={params[name]}" for name in self.sizes if name in params)
        others = super().flags_of({k: v for k, v in params.items() if k not in self.sizes})
        return ["--size", given] * bool(given) + others

    def steps(self, case: Case) -> Function:
        return self.reference_of(case.params)

    def reference_of(self, params: Mapping[str, Param], meta: bool = False) -> Function:
        """With `meta`, one for tensors that hold no values."""
        return self.reference

    def described(
        self, inputs: dict[str, Operand], params: Mapping[str, Param], meta: bool
    ) -> dict[str, Operand]:
        """`inputs`, with what a call of the reference does not show."""
        return inputs

    def allclose(self, case: Case) -> Rule | None:
        return None

    def _first_of(self, dtype: str, params: Mapping[str, Param]) -> tuple[int, ...]:
        if self._first_shape is None:
            return next(iter(self._operands(dtype, tuple(params.items())).values())).shape or (1,)
        if negative := [name for name in self.sizes if int(params[name]) < 1]:
            raise UsageError(f"{self.name}: {negative[0]} must be 1 or more.")
        return tuple(call_with(self._first_shape, params))

    def _find_operands(
        self, dtype: str | None, params: tuple[tuple[str, Param], ...]
    ) -> dict[str, Operand]:
        from xbench.ops.traced.arguments import operands_of, shapes_only

        return operands_of(shapes_only(self, dtype, dict(params)))


def keywords_of(function: Function) -> dict[str, Any]:
    """Each named parameter's default, or `inspect.Parameter.empty`."""
    try:
        found = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {p.name: p.default for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def call_with(function: Function, values: Mapping[str, object]) -> Any:
    """With those of the values that it names, or with all if it takes `**keywords`."""
    kinds = {each.kind for each in inspect.signature(function).parameters.values()}
    named = values if inspect.Parameter.VAR_KEYWORD in kinds else keywords_of(function)
    return function(**{name: value for name, value in values.items() if name in named})
