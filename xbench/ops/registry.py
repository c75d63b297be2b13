"""Finding ops: ours in this package, plugins' by entry points, and users' in their files."""

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from importlib.metadata import entry_points
from pathlib import Path

from xbench.errors import UsageError, unknown
from xbench.ops import builtin
from xbench.ops.interface import Operand, Operation
from xbench.ops.rowwise.op import Op
from xbench.user_code import describe, import_file

GROUP = "xbench.ops"

_from_files: dict[str, Operation] = {}


@functools.cache
def builtin_ops() -> dict[str, Operation]:
    modules = (
        importlib.import_module(f"{builtin.__name__}.{found.name}")
        for found in pkgutil.iter_modules(builtin.__path__)
    )
    return {module.OP.name: module.OP for module in modules if hasattr(module, "OP")}


@functools.cache
def _plugins() -> tuple[dict[str, Operation], dict[str, str]]:
    """The plugins that load, and each other one's error, which is raised only if it is used."""
    working: dict[str, Operation] = {}
    broken = {}
    for point in entry_points(group=GROUP):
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


def all_ops() -> dict[str, Operation]:
    added = {name: op for name, op in _plugins()[0].items() if name not in builtin_ops()}
    return {**builtin_ops(), **added, **_from_files}


def register(op: Operation) -> Operation:
    if builtin_ops().get(op.name, op) is not op:
        raise UsageError(f"the op name {op.name!r} is taken: give yours another.")
    _from_files[op.name] = op
    return op


def is_object(name: str, op_files: Sequence[str]) -> bool:
    """Whether this op was given as a Python object, and so exists in this process alone."""
    found = all_ops()[name]
    installed = found is builtin_ops().get(name) or found is _plugins()[0].get(name)
    return not installed and not op_files


def is_op_file(text: str) -> bool:
    return text.endswith(".py")


def find_op(text: str) -> Operation:
    """The op of this name, or the one that this file defines."""
    if is_op_file(text):
        return register(_op_in_file(Path(text)))
    if text not in all_ops():
        if text in _plugins()[1]:
            raise UsageError(_plugins()[1][text])
        raise unknown("op", text, all_ops())
    return all_ops()[text]


def _validate(op: Operation) -> None:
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
    if len(found) != 1:
        raise UsageError(
            f"{path} must define one subclass of xbench.Op with a name, but has {len(found)}."
        )
    return found[0]
