"""The cases that a command's flags ask for."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from xbench.cases.model import DECODE_TOKENS, PREFILL_TOKENS, read_model
from xbench.cases.problems import definition_cases, folder_cases, has_workloads, read_workloads
from xbench.cases.spreadsheet import Flags, read_spreadsheet
from xbench.cases.suite import Suite, find_suites
from xbench.cases.sweep import Shape, combinations, default_dtypes, distinct, product, sweep
from xbench.dtypes import DTYPES, parse_dtype
from xbench.errors import UsageError, listed, unknown, warn
from xbench.ops.backward.op import forward_of
from xbench.ops.interface import INDEX_LIMIT, Operation
from xbench.ops.problems.definition import DefinitionOp
from xbench.ops.registry import all_ops, backward_of, defining_file, find_op, forward_name
from xbench.ops.traced.op import TracedOp
from xbench.schema.case import Case, as_list

DEFAULT_SIZES = {"batch": 2, "seq": 1024, "hidden": 4096}
_SOURCES = ("suite", "shapes", "model", "inputs")
_AXIS_FLAGS = {
    "batch": ("batch", "batch_size"),
    "seq": ("seq", "seq_len", "seqlen"),
    "hidden": ("hidden", "hidden_size"),
    "num-tokens": ("num_tokens", "tokens"),
}
"""With the names of the sizes that each one sets, for an op from a reference."""


@dataclass(frozen=True)
class Selection:
    """An empty list or None is a flag that was not given."""

    op: str | None = None
    shapes: Sequence[Shape] = ()
    batch: Sequence[int] = ()
    seq: Sequence[int] = ()
    hidden: Sequence[int] = ()
    num_tokens: Sequence[int] = ()
    sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dtypes: Sequence[object] = ()
    params: Mapping[str, Sequence[object]] = field(default_factory=dict)
    suite: Sequence[str] | str = ()
    shapes_file: Sequence[Path] | Path = ()
    model: Sequence[Path] | Path = ()
    inputs: Sequence[Path] = ()
    workloads: Sequence[Path] = ()
    backward: bool = False

    def __post_init__(self) -> None:
        """`OP_backward` is OP with `backward`."""
        if self.op is not None and (forward := forward_name(self.op)) != self.op:
            object.__setattr__(self, "op", forward)
            object.__setattr__(self, "backward", True)

    @property
    def folder(self) -> Path | None:
        """Of problems, where `op` names one."""
        is_folder = self.op and self.op not in all_ops() and os.path.isdir(self.op)  # noqa: PTH112
        return Path(str(self.op)) if is_folder else None

    @property
    def files(self) -> list[Path]:
        """Those that give the cases."""
        suites = [Path(name) for text in as_list(self.suite) for name in text.split(",")]
        return [*suites, *as_list(self.shapes_file), *as_list(self.model), *self.workloads]

    def given(self, *flags: str) -> list[str]:
        fields = {"shape": "shapes", "shapes": "shapes_file", "dtype": "dtypes", "size": "sizes"}
        return [f"--{f}" for f in flags if getattr(self, fields.get(f, f.replace("-", "_")))]

    @property
    def input_files(self) -> str | dict[str, str] | None:
        """As `Settings.inputs` holds them."""
        if own := {k: v for suite in self._users_suites for k, v in suite.input_files.items()}:
            return own
        paths = list(dict.fromkeys(self.inputs))
        if len(paths) < 2:
            return str(paths[0]) if paths else None
        # Without its folder if possible, so that rows pair in `diff` wherever the files were.
        short = len({path.name for path in paths}) == len(paths)
        return {path.name if short else str(path): str(path) for path in paths}

    @property
    def _users_suites(self) -> list[Suite]:
        texts = (text for text in as_list(self.suite) if "." in text or "/" in text)
        return [suite for text in texts for suite in find_suites(text)]

    @property
    def counts(self) -> dict[str, int]:
        return dict(sum((suite.counts for suite in self._users_suites), Counter[str]()))

    @property
    def names_sizes(self) -> bool:
        if self.folder or self.given(*_SOURCES, "shape", "size", *_AXIS_FLAGS):
            return True
        op = None if self.op is None else find_op(self.op)
        forward = None if op is None else forward_of(op)
        if isinstance(forward, TracedOp) and any(name in self.params for name in forward.sizes):
            return True
        return isinstance(op, DefinitionOp) and has_workloads(op, self.workloads)

    @property
    def varied(self) -> list[str]:
        """The parameters that `xbench check` varies, because no flag fixes them."""
        if self.names_sizes or self.op is None:
            return []
        return [name for name in find_op(self.op).defaults() if name not in self.params]


def select(selection: Selection) -> tuple[list[Case], list[str]]:
    """The cases, and the users' files that define their ops."""
    cases, op_files = _select(selection)
    quants = {case.params.get("quant") for case in cases}
    if "group" in selection.params and quants.isdisjoint({"group", None}):
        warn("--group does nothing here: give --quant group for one scale a group.")
    return distinct(map(_backward_case, cases)) if selection.backward else cases, op_files


def _backward_case(case: Case) -> Case:
    op = backward_of(find_op(case.op))
    if op.name in all_ops():
        raise UsageError(
            f"the backward pass of {case.op} is named {op.name}, as an op of yours is: rename that."
        )
    if case.inputs_name and case.op != op.name:
        raise UsageError(
            f"{case.inputs_name} holds the inputs of a forward. For its backward pass, add the "
            f"gradients to that file, and name the op {op.name} in the suite."
        )
    return op.from_forward(case)


def _backward_cases(cases: Sequence[Case]) -> list[Case]:
    """Those of a suite that have a backward pass. If none has, the first says why."""
    found = []
    for case in cases:
        with suppress(UsageError):
            found.append(_backward_case(case))
    if found and len(found) < len(cases):
        warn(f"{len(cases) - len(found)} of the cases have no backward pass, and are left out.")
    return found or [_backward_case(cases[0])]


def _select(selection: Selection) -> tuple[list[Case], list[str]]:
    if len(sources := selection.given(*_SOURCES)) > 1:
        raise UsageError(f"{sources[0]} and {sources[1]} both give the cases: use one.")
    if selection.folder is not None:
        if flags := selection.given(*_SOURCES, "shape", *_AXIS_FLAGS):
            raise UsageError(
                f"the problems of a folder differ, so {flags[0]} fits none: use --size."
            )
        params = {**selection.params, **selection.sizes}
        return folder_cases(selection.folder, selection.workloads, selection.dtypes, params), []
    op = None if selection.op is None else find_op(selection.op)
    op_files = [file] if op and (file := defining_file(op.name)) else []
    if selection.workloads and not isinstance(op, DefinitionOp):
        raise UsageError("--workloads goes with a Definition's JSON file, or a folder of them.")
    selection = _with_sizes_as_params(selection, op)
    if selection.suite:
        suites = [suite for text in as_list(selection.suite) for suite in find_suites(text)]
        op_files += [file for suite in suites for file in suite.op_files]
        files = {suite.users_file: suite.cases for suite in suites if suite.users_file}
        cases = [case for suite in suites for case in suite.cases]
        cases = _pick(cases, files, op, selection)
        return _backward_cases(cases) if selection.backward else cases, op_files
    if selection.shapes_file:
        return _from_spreadsheets(op, selection), op_files
    if selection.model:
        models = dict.fromkeys(as_list(selection.model))
        return distinct(c for path in models for c in _from_model(path, op, selection)), op_files
    if op is None:
        raise UsageError(f"name an op ({', '.join(all_ops())}), or a --suite.")
    if isinstance(op, DefinitionOp):
        _refuse_beside("a Definition", selection.given("shape"))
        if not selection.inputs:
            own = definition_cases(op, selection.workloads, selection.dtypes, selection.params)
            return own, op_files
        op.workloads = read_workloads(op, selection.workloads)
    if selection.inputs:
        return _from_captured(backward_of(op) if selection.backward else op, selection), op_files
    shapes = selection.shapes or [()] if isinstance(op, TracedOp) else _shapes(selection)
    return sweep(op, shapes, selection.dtypes or default_dtypes(op), selection.params), op_files


def _size_for(flag: str, op: TracedOp) -> str | None:
    return next((name for name in _AXIS_FLAGS[flag] if name in op.sizes), None)


def _with_sizes_as_params(selection: Selection, op: Operation | None) -> Selection:
    sizes = dict(selection.sizes)
    if isinstance(op, TracedOp):
        use = f"--size with {listed(op.sizes)}" if op.sizes else "a make_inputs that has keywords"
        for flag in selection.given(*_AXIS_FLAGS):
            if (name := _size_for(flag[2:], op)) is None:
                raise UsageError(f"{op.name} has no size for {flag}: use {use}.")
            sizes[name] = [*sizes.get(name, ()), *getattr(selection, flag[2:].replace("-", "_"))]
        selection = replace(selection, batch=(), seq=(), hidden=(), num_tokens=())
        for name in sizes.keys() - set(op.sizes):
            raise unknown(f"size of {op.name}:", name, op.sizes)
    elif op is not None and sizes:
        raise UsageError(f"{op.name} has no named sizes: use --shape, or --batch, --seq, --hidden.")
    return replace(selection, sizes={}, params={**selection.params, **sizes})


def _of_any_width(selection: Selection) -> list[str]:
    """The op's files. This also refuses a bad dtype or parameter, with the usual message."""
    errors = []
    # A group must divide the width, and a row's stride must hold it.
    for width in (256, 1024, 128, 64, 32, 16, 1):
        try:
            return select(replace(selection, shapes=[(2,) * 7 + (width,)]))[1]
        except UsageError as error:
            errors.append(error)
    raise errors[0]


def select_hard(selection: Selection) -> tuple[list[Case], list[str]]:
    """For `xbench check`: every dtype and the op's hard sizes, unless the flags give them."""
    if selection.folder is not None:
        return select(selection)
    op = None if selection.op is None else find_op(selection.op)
    if not selection.given(*_SOURCES, "dtype"):
        dtypes = op.default_dtypes(hard=True) if isinstance(op, TracedOp) else DTYPES
        selection = replace(selection, dtypes=dtypes)
    if selection.names_sizes or op is None:
        return select(selection)
    op_files = select(selection)[1] if isinstance(op, TracedOp) else _of_any_width(selection)
    cases = distinct(
        case
        for given in combinations(selection.params)
        for case in (backward_of(op) if selection.backward else op).hard_cases(
            selection.dtypes, given, selection.varied
        )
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


def _pick(
    cases: Sequence[Case],
    files: Mapping[Path, Sequence[Case]],
    op: Operation | None,
    selection: Selection,
) -> list[Case]:
    """`files` has those of the cases that came from each file of the user's."""
    dtypes = [parse_dtype(dtype) for dtype in selection.dtypes]

    def picked(case: Case) -> bool:
        *batch, seq, hidden = (1, *case.shape)
        axes: list[object] = [math.prod(batch), seq, hidden, math.prod(batch) * seq]
        if isinstance(own := forward_of(find_op(case.op)), TracedOp):
            axes = [case.params.get(_size_for(flag, own) or "") for flag in _AXIS_FLAGS]
        flags = selection.batch, selection.seq, selection.hidden, selection.num_tokens
        pairs: list[tuple[object, Sequence[object]]] = [
            (own.name, [op.name] if op else []),
            (case.dtype, dtypes),
            (case.shape, selection.shapes),
            *zip(axes, flags, strict=True),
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
    for path, own in files.items():
        if left_out := sum(not picked(case) for case in own):
            warn(f"{path}: the op and flags leave out {left_out} of its {len(own)} cases.")
    return chosen


def _has(case: Case, name: str, value: object) -> bool:
    if name not in case.params:
        return False
    op = find_op(case.op)
    return op.has_value(case, name, op.parameters({name: value})[name])


def _from_spreadsheets(op: Operation | None, selection: Selection) -> list[Case]:
    """Flags fill in what a row leaves out, and pick among what it gives."""
    sizes = {name: getattr(selection, name) for name in DEFAULT_SIZES}
    given = {axis: s for axis, s in {**sizes, "tokens": selection.num_tokens}.items() if s}
    flags = Flags(op, given, selection.dtypes, selection.params)
    paths = dict.fromkeys(as_list(selection.shapes_file))
    files = {path: read_spreadsheet(path, flags) for path in paths}
    return _pick([case for cases in files.values() for case in cases], files, op, selection)


def _from_model(path: Path, op: Operation | None, selection: Selection) -> list[Case]:
    _refuse_beside("--model", selection.given("shape", "hidden"))
    norm = read_model(path)
    if op is None and norm.op is None:
        raise UsageError(f"{path} does not say which norm it uses: name rmsnorm or layernorm.")
    if op is None and norm.assumed_from is not None:
        warn(
            f"{path}: {norm.op} is assumed from the name {norm.assumed_from}, which some "
            "families give to the other norm. To choose, name rmsnorm or layernorm."
        )
    op = op or find_op(str(norm.op))
    if "eps" not in op.defaults() or isinstance(op, TracedOp):
        raise UsageError(f"--model gives a model's norm, and {op.name} is not one.")
    if norm.eps is None and "eps" not in selection.params:
        raise UsageError(f"{path} does not give its norm's eps: add --eps.")
    if norm.adds_one and "weight_offset" in op.defaults().keys() - selection.params.keys():
        warn(f"{path}: its norm multiplies by 1 + weight. To run that form, add --weight-offset 1.")
    tokens = selection.num_tokens
    if not selection.given("batch", "seq", "num-tokens"):
        tokens = [*DECODE_TOKENS, *PREFILL_TOKENS]
    shapes = _shapes(replace(selection, hidden=[norm.width], num_tokens=tokens))
    if not selection.dtypes and not norm.dtype:
        warn(f"{path} gives no dtype, so float32 is assumed. To choose, add --dtype.")
    dtypes = selection.dtypes or [norm.dtype or "float32"]
    try:
        return sweep(op, shapes, dtypes, {"eps": [norm.eps], **selection.params})
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _from_captured(op: Operation, selection: Selection) -> list[Case]:
    from xbench.cases.tensors import captured_cases

    flags = selection.given("shape", "batch", "seq", "hidden", "num-tokens", "dtype")
    _refuse_beside("--inputs", flags)
    if not isinstance(files := selection.input_files, dict):
        return distinct(captured_cases(op, selection.inputs[0], selection.params))
    return distinct(
        case.model_copy(update={"inputs": name})
        for name, path in files.items()
        for case in captured_cases(op, Path(path), selection.params)
    )
