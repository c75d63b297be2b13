"""The cases that a command's flags ask for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xbench.cases.model import DECODE_TOKENS, PREFILL_TOKENS, read_model
from xbench.cases.spreadsheet import read_shapes
from xbench.cases.suite import find_suites
from xbench.cases.sweep import Shape, check_count, combinations, distinct, product, sweep
from xbench.dtypes import DTYPES, parse_dtype
from xbench.errors import UsageError
from xbench.ops.interface import INDEX_LIMIT, Operation
from xbench.ops.registry import all_ops, find_op, is_op_file
from xbench.schema.case import Case

DEFAULT_SIZES = {"batch": 2, "seq": 1024, "hidden": 4096}
DEFAULT_DTYPE = "float16"
_SOURCES = ("suite", "shapes", "model", "inputs")


@dataclass(frozen=True)
class Selection:
    """An empty list or None is a flag that was not given."""

    op: str | None = None
    shapes: Sequence[Shape] = ()
    batch: Sequence[int] = ()
    seq: Sequence[int] = ()
    hidden: Sequence[int] = ()
    num_tokens: Sequence[int] = ()
    dtypes: Sequence[object] = ()
    params: Mapping[str, Sequence[object]] = field(default_factory=dict)
    suite: str | None = None
    shapes_file: Path | None = None
    model: Path | None = None
    inputs: Path | None = None

    def given(self, *flags: str) -> list[str]:
        fields = {"shape": "shapes", "shapes": "shapes_file", "dtype": "dtypes"}
        return [f"--{f}" for f in flags if getattr(self, fields.get(f, f.replace("-", "_")))]

    @property
    def names_sizes(self) -> bool:
        return bool(self.given(*_SOURCES, "shape", "batch", "seq", "hidden", "num-tokens"))

    @property
    def varied(self) -> list[str]:
        """The parameters that `xbench check` varies, because no flag fixes them."""
        if self.names_sizes or self.op is None:
            return []
        return [name for name in find_op(self.op).defaults() if name not in self.params]


def select(selection: Selection) -> tuple[list[Case], list[str]]:
    """The cases, and the users' files that define their ops."""
    if len(sources := selection.given(*_SOURCES)) > 1:
        raise UsageError(f"{sources[0]} and {sources[1]} both give the cases: use one.")
    op = None if selection.op is None else find_op(selection.op)
    op_files = [selection.op] if selection.op and is_op_file(selection.op) else []
    if selection.suite is not None:
        suites = find_suites(selection.suite)
        op_files += [file for suite in suites for file in suite.op_files]
        return _pick([case for suite in suites for case in suite.cases], op, selection), op_files
    if selection.shapes_file is not None:
        return _from_spreadsheet(selection.shapes_file, op, selection), op_files
    if selection.model is not None:
        return _from_model(selection.model, op, selection), op_files
    if op is None:
        raise UsageError(f"name an op ({', '.join(all_ops())}), or a --suite.")
    if selection.inputs is not None:
        return _from_captured(selection.inputs, op, selection), op_files
    dtypes = selection.dtypes or [DEFAULT_DTYPE]
    return sweep(op, _shapes(selection), dtypes, selection.params), op_files


def select_hard(selection: Selection) -> tuple[list[Case], list[str]]:
    """For `xbench check`: every dtype and the op's hard sizes, unless the flags give them."""
    if not selection.given(*_SOURCES, "dtype"):
        selection = replace(selection, dtypes=DTYPES)
    if selection.names_sizes or selection.op is None:
        return select(selection)
    # This also refuses a bad dtype or parameter, with the usual message.
    op_files = select(replace(selection, shapes=[(2,) * 7 + (256,)]))[1]
    cases = distinct(
        case
        for given in combinations(selection.params)
        for case in find_op(selection.op).hard_cases(selection.dtypes, given, selection.varied)
    )
    # Small cases first, but empty ones last: they often crash a backend, which is then dropped.
    return sorted(cases, key=lambda case: case.elements or INDEX_LIMIT), op_files


def _refuse_beside(flag: str, others: list[str]) -> None:
    if others:
        raise UsageError(f"{flag} and {others[0]} both give the sizes or dtype: use one.")


def _shapes(selection: Selection) -> Sequence[Shape]:
    if selection.shapes:
        _refuse_beside("--shape", selection.given("batch", "seq", "hidden", "num-tokens"))
        return selection.shapes
    batch, seq, hidden = (
        getattr(selection, name) or [size] for name, size in DEFAULT_SIZES.items()
    )
    if selection.num_tokens:
        _refuse_beside("--num-tokens", selection.given("batch", "seq"))
        return product([selection.num_tokens, hidden])
    return product([batch, seq, hidden])


def _pick(cases: Sequence[Case], op: Operation | None, selection: Selection) -> list[Case]:
    dtypes = [parse_dtype(dtype) for dtype in selection.dtypes]

    def picked(case: Case) -> bool:
        *batch, seq, hidden = (1, *case.shape)
        pairs: list[tuple[object, Sequence[object]]] = [
            (case.op, [op.name] if op else []),
            (case.dtype, dtypes),
            (case.shape, selection.shapes),
            (math.prod(batch), selection.batch),
            (seq, selection.seq),
            (hidden, selection.hidden),
            (math.prod(batch) * seq, selection.num_tokens),
        ]
        return all(not wanted or own in wanted for own, wanted in pairs) and all(
            any(_has(case, name, value) for value in values)
            for name, values in selection.params.items()
        )

    if not (chosen := distinct(filter(picked, cases))):
        raise UsageError(
            f"none of those {len(cases)} cases matches the flags, which only pick among them. "
            "Drop a flag, and list the cases with --dry-run."
        )
    return chosen


def _has(case: Case, name: str, value: object) -> bool:
    if name not in case.params:
        return False
    op = find_op(case.op)
    return op.has_value(case, name, op.parameters({name: value})[name])


def _from_spreadsheet(path: Path, op: Operation | None, selection: Selection) -> list[Case]:
    """Flags fill in what a row leaves out, and pick among what it gives."""
    parameters = {name for each in all_ops().values() for name in each.Parameters.model_fields}
    cases: list[Case] = []
    for line in read_shapes(path, parameters):
        values = dict(line.values)
        name, dtype = values.pop("op", None), values.pop("dtype", None)
        try:
            if name is not None and is_op_file(name):
                raise UsageError("a spreadsheet cannot run a file: name it on the command line.")
            if (own := op if name is None else find_op(name)) is None:
                raise UsageError("it has no op: add an `op` column, or name one as an argument.")
            params = {**selection.params, **{key: [value] for key, value in values.items()}}
            dtypes = [dtype] if dtype else selection.dtypes or [DEFAULT_DTYPE]
            cases += sweep(own, line.shapes, dtypes, params)
        except UsageError as error:
            raise UsageError(f"{path}, line {line.number}: {error}") from None
        check_count(len(cases))
    return _pick(cases, op, selection)


def _from_model(path: Path, op: Operation | None, selection: Selection) -> list[Case]:
    _refuse_beside("--model", selection.given("shape", "hidden"))
    norm = read_model(path)
    if op is None and norm.op is None:
        raise UsageError(f"{path} does not say which norm it uses: name rmsnorm or layernorm.")
    op = op or find_op(str(norm.op))
    if "eps" not in op.defaults():
        raise UsageError(f"--model gives a model's norm, and {op.name} is not one.")
    if norm.eps is None and "eps" not in selection.params:
        raise UsageError(f"{path} does not give its norm's eps: add --eps.")
    tokens = selection.num_tokens
    if not selection.given("batch", "seq", "num-tokens"):
        tokens = [*DECODE_TOKENS, *PREFILL_TOKENS]
    shapes = _shapes(replace(selection, hidden=[norm.width], num_tokens=tokens))
    # A checkpoint that names no dtype loads as float32.
    dtypes = selection.dtypes or [norm.dtype or "float32"]
    try:
        return sweep(op, shapes, dtypes, {"eps": [norm.eps], **selection.params})
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _from_captured(path: Path, op: Operation, selection: Selection) -> list[Case]:
    from xbench.cases.tensors import captured_case

    flags = selection.given("shape", "batch", "seq", "hidden", "num-tokens", "dtype")
    _refuse_beside("--inputs", flags)
    return distinct(captured_case(op, path, params) for params in combinations(selection.params))
