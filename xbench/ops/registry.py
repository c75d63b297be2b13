"""Finding ops: ours in this package, plugins' by entry points, and users' in their files."""

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType

from xbench.errors import UsageError, unknown
from xbench.ops import builtin
from xbench.ops.backward.norm import NormBackward
from xbench.ops.backward.op import SUFFIX, Backward, RowwiseBackward
from xbench.ops.builtin.norm import Norm
from xbench.ops.interface import Operand, Operation
from xbench.ops.problems.definition import DefinitionOp
from xbench.ops.problems.kernelbench import ModelOp
from xbench.ops.rowwise.op import Op
from xbench.ops.traced.op import TracedOp
from xbench.protocol.problem_formats import Definition, Workload
from xbench.protocol.spec import PICKLED
from xbench.user_code import describe, import_file

GROUP = "xbench.ops"

_users: dict[str, Operation] = {}
_files: dict[str, str | None] = {}
"""Where each of the user's ops came from. None for a Python object."""


@functools.cache
def builtin_ops() -> dict[str, Operation]:
    # A module with no op may import torch, which would slow the start of every command.
    modules = (
        importlib.import_module(f"{builtin.__name__}.{path.stem}")
        for path in sorted(Path(builtin.__file__).parent.glob("*.py"))
        if re.search(rb"^OP\b", path.read_bytes(), re.MULTILINE)
    )
    return {module.OP.name: module.OP for module in modules}


@functools.cache
def plugin_entry_points() -> EntryPoints:
    """This reads every installed package's metadata, and runs no plugin's code."""
    return entry_points(group=GROUP)


@functools.cache
def _plugins() -> tuple[dict[str, Operation], dict[str, str]]:
    """The plugins that load, and each other one's error, which is raised only if it is used."""
    working: dict[str, Operation] = {}
    broken = {}
    for point in plugin_entry_points():
        try:
            with redirect_stdout(sys.stderr):
                found = point.load()
            op = found() if isinstance(found, type) else found
            if not isinstance(op, Op):
                raise TypeError(f"it is a {type(op).__name__}, not an xbench.Op")
            if op.name != point.name:
                raise ValueError(f"its name is {op.name!r}, not its entry point's")
            _validate(op)
            working[op.name] = op
        except (Exception, SystemExit) as error:
            broken[point.name] = f"the plugin {point.value} is broken: {describe(error)}"
    return working, broken


def is_reserved(name: str) -> bool:
    """The other built-in ops are newer than the plugin interface, and give way to a user's."""
    return isinstance(builtin_ops().get(name), Op)


def all_ops() -> dict[str, Operation]:
    added = {name: op for name, op in _plugins()[0].items() if not is_reserved(name)}
    ours = {name: op for name, op in builtin_ops().items() if is_reserved(name)}
    others = {name: op for name, op in builtin_ops().items() if name not in _plugins()[1]}
    return {**ours, **others, **added, **_users}


def register(op: Operation, file: str | None = None) -> Operation:
    if builtin_ops().get(op.name) is op or isinstance(op, Backward):
        return op
    if is_reserved(op.name):
        raise UsageError(f"the op name {op.name!r} is taken: give yours another.")
    _users[op.name], _files[op.name] = op, file
    return op


def prefer_installed(name: str) -> None:
    """So that `matmul` is still the built-in op after an earlier call has run `matmul.py`."""
    if isinstance(_users.get(name), TracedOp) and name in {*builtin_ops(), *_plugins()[0]}:
        del _users[name], _files[name]


def forget_users_ops() -> None:
    _users.clear()
    _files.clear()


def defining_file(name: str) -> str | None:
    return _files.get(forward_name(name))


def is_object(name: str) -> bool:
    """Whether this op was given as a Python object, and so exists in this process alone."""
    return _files.get(forward_name(name), "") is None


def forward_name(name: str) -> str:
    """The name itself, unless it is that of a backward pass. A user's op may end as those do."""
    ops, forward = all_ops(), name.removesuffix(SUFFIX)
    return forward if name not in ops and forward in ops else name


@functools.lru_cache(maxsize=1024)
def backward_of(op: Operation) -> Backward:
    if isinstance(op, Backward):
        return op
    if isinstance(op, Norm) and builtin_ops().get(op.name) is op:
        return NormBackward(op)
    return RowwiseBackward(op) if isinstance(op, Op) else Backward(op)


def name_for(wanted: str) -> str:
    """For an op that is named after its file or its function."""
    name = re.sub(r"[^\w.+-]", "", wanted).removesuffix(".py") or "op"
    return f"user_{name}" if is_reserved(name) else name


def is_op_file(text: str) -> bool:
    return text.endswith((".py", PICKLED)) or text.lower().endswith(".json")


def find_op(text: str) -> Operation:
    """The op of this name, or the one that this file defines."""
    if is_op_file(text):
        load = {".py": _op_in_file, ".json": _definition_in_file}.get(
            Path(text).suffix.lower(), _pickled
        )
        return register(load(Path(text)), text)
    if (forward := forward_name(text)) != text:
        return backward_of(all_ops()[forward])
    if text not in all_ops():
        if text in _plugins()[1]:
            raise UsageError(_plugins()[1][text])
        raise unknown("op", text, all_ops())
    return all_ops()[text]


def with_workloads(op: Operation, workloads: Mapping[str, Workload]) -> None:
    """Only a Definition has any."""
    if isinstance(op, DefinitionOp):
        op.workloads = workloads


def _validate(op: Op) -> None:
    """A mistake in an op shows here, with its line, rather than in the middle of a run."""
    for name, field in op.Parameters.model_fields.items():
        if field.is_required():
            raise TypeError(f"the parameter {name} needs a default")
    # An op may refuse a shape.
    with suppress(UsageError):
        case = op.case((2, 8, 256), "float32", {})
        for operands in (op.inputs(case), op.outputs(case)):
            if not operands or not all(isinstance(each, Operand) for each in operands.values()):
                raise TypeError("inputs and outputs must each return a dict of self.Operand")
        op.bytes_moved(case)


def _op_in_file(path: Path) -> Operation:
    try:
        # Standard output is kept for the report.
        with redirect_stdout(sys.stderr):
            module = import_file(path)
        found = [
            value()
            for value in vars(module).values()
            if inspect.isclass(value)
            and issubclass(value, Op)
            and value.__module__ == module.__name__
            and hasattr(value, "name")
        ]
        for op in found:
            _validate(op)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} cannot be loaded: {describe(error)}") from None
    if len(found) > 1:
        raise UsageError(
            f"{path} must define one subclass of xbench.Op with a name, but has {len(found)}."
        )
    return found[0] if found else _traced_op(module, path)


@functools.lru_cache(maxsize=16)
def _traced_op(module: ModuleType, path: Path) -> TracedOp:
    values = vars(module)
    made = list({id(v): v for v in values.values() if isinstance(v, TracedOp)}.values())
    if len(made) == 1:
        made[0].source = str(path)
        return made[0]
    if inspect.isclass(values.get("Model")) and "reference" not in values:
        return ModelOp(name_for(path.stem), module, str(path))
    if missing := [name for name in ("reference", "make_inputs") if name not in values]:
        has = f"{len(made)} of xbench.op" if made else f"no {' and no '.join(missing)}"
        raise UsageError(
            f"{path} must define the functions reference and make_inputs, or one xbench.op(…), or "
            f"one subclass of xbench.Op with a name, or KernelBench's class Model, but has {has}."
        )
    return TracedOp(
        name_for(path.stem),
        values["reference"],
        values["make_inputs"],
        source=str(path),
        flops=values.get("flops"),
        bytes_moved=values.get("bytes_moved"),
    )


def _pickled(path: Path) -> Operation:
    from xbench.pickling import load

    op: Operation = load(path)
    return op


def _definition_in_file(path: Path) -> Operation:
    from xbench.text_files import read_text

    return _definition(read_text(path), path)


@functools.lru_cache(maxsize=16)
def _definition(text: str, path: Path) -> Operation:
    from xbench.text_files import parse_json, validated

    definition = validated(parse_json(text, path), Definition, path)
    return DefinitionOp(name_for(definition.name), definition, str(path))
