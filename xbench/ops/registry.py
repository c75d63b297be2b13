"""Finding ops: ours by scanning this package, and users' in their files."""

import functools
import importlib
import inspect
import pkgutil
from pathlib import Path

from xbench import ops
from xbench.ops.base import Op
from xbench.schema.errors import UsageError, unknown
from xbench.schema.user_code import describe, import_file

_from_files: dict[str, Op] = {}


@functools.cache
def builtin_ops() -> dict[str, Op]:
    modules = (
        importlib.import_module(f"{ops.__name__}.{found.name}")
        for found in pkgutil.iter_modules(ops.__path__)
    )
    return {module.OP.name: module.OP for module in modules if hasattr(module, "OP")}


def all_ops() -> dict[str, Op]:
    return {**builtin_ops(), **_from_files}


def register(op: Op) -> Op:
    if builtin_ops().get(op.name, op) is not op:
        raise UsageError(f"the op name {op.name!r} is taken: give yours another.")
    _from_files[op.name] = op
    return op


def is_op_file(text: str) -> bool:
    return text.endswith(".py")


def find_op(text: str) -> Op:
    """The op of this name, or the one that this file defines."""
    if is_op_file(text):
        return register(_op_in_file(Path(text)))
    if text not in all_ops():
        raise unknown("op", text, all_ops())
    return all_ops()[text]


def _op_in_file(path: Path) -> Op:
    try:
        module = import_file(path)
        found = [
            value()
            for value in vars(module).values()
            if inspect.isclass(value)
            and issubclass(value, Op)
            and value.__module__ == module.__name__
            and hasattr(value, "name")
        ]
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{path} cannot be loaded: {describe(error)}") from None
    if len(found) != 1:
        raise UsageError(
            f"{path} must define one subclass of xbench.Op with a name, but has {len(found)}."
        )
    return found[0]
