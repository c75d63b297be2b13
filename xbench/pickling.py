"""Sending a Python object to a worker, in a file that this run has written."""

import functools
import inspect
import io
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from xbench import snapshot
from xbench.errors import UsageError
from xbench.protocol.spec import PICKLED
from xbench.user_code import describe, import_file, is_users


class Home(NamedTuple):
    file: str
    module: str
    name: str


def home_of(value: object) -> Home | None:
    """Where a function, a class or a Triton kernel is a global of a user's file."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    file, name = getattr(module, "__file__", None) or "", getattr(value, "__name__", "")
    if module is None or module.__name__ == "__main__" or not is_users(file):
        return None
    is_global = isinstance(name, str) and getattr(module, name, None) is value
    return Home(file, module.__name__, name) if is_global else None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """pytest imports a test's file under a name that another process may not find."""

    test_module: ModuleType | None

    def reducer_override(self, value: Any) -> Any:
        if (names := _operator_names(value)) is not None:
            return _operator, (self.test_module, names)
        if isinstance(value, ModuleType) and is_users(file := getattr(value, "__file__", "") or ""):
            return import_file, (Path(file), False, value.__name__)
        if callable(value) and (home := home_of(value)) is not None:
            return _global, home
        if inspect.isfunction(value) and value.__code__.co_name == "compile_wrapper":
            return _compiled, _compile_arguments(value)
        return super().reducer_override(value)


def _global(file: str, module: str, name: str) -> object:
    return getattr(import_file(Path(file), dotted=module), name)


def _operator_names(value: Any) -> list[str] | None:
    """Its path below torch.ops, if it is an operator, a namespace or torch.ops itself."""
    kinds = {each.__name__ for each in type(value).__mro__ if each.__module__.startswith("torch.")}
    if "CustomOpDef" in kinds:
        return str(value._opoverload).split(".")
    if kinds & {"OpOverload", "OpOverloadPacket"}:
        return str(value).split(".")
    return value.__name__.split(".")[2:] if kinds & {"_Ops", "_OpNamespace"} else None


def _operator(test_module: object, names: list[str]) -> object:
    """Unpickling `test_module` has imported it, which registers the operators that it knows."""
    try:
        return functools.reduce(getattr, names, sys.modules["torch"].ops)
    except AttributeError:
        raise UsageError(
            f"torch.ops.{'.'.join(names)} is not registered in the worker. Register it at the top "
            "level of the test's file, or of a module that this imports."
        ) from None


def _compile_arguments(wrapper: Any) -> tuple[object, object]:
    """What torch.compile was given. Its backend object holds the mode and the options."""
    context = inspect.getclosurevars(wrapper).nonlocals["self"]
    backend = context.callback
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    options = {"nopython": context.fullgraph, "dynamic": context._dynamic}
    optimize = functools.partial(sys.modules["torch._dynamo"].optimize, backend, **options)
    return optimize, wrapper._torchdynamo_orig_callable


def _compiled(optimize: Any, function: object) -> object:
    return optimize()(function)


def save(value: object, what: str, stem: Path, test_module: ModuleType | None) -> Path:
    (pickler := _Pickler(data := io.BytesIO())).test_module = test_module
    try:
        pickler.dump(value)
    except Exception as error:
        raise UsageError(
            f"{what} cannot be sent to a worker ({describe(error)}). Call it from a function that "
            "is defined with def at the top level of a file, and give that function."
        ) from None
    (path := stem.with_suffix(PICKLED)).write_bytes(data.getvalue())
    return path


@functools.lru_cache(maxsize=4)
def _loads(data: bytes) -> Any:
    return pickle.loads(data)


def load(path: Path) -> Any:
    return _loads(snapshot.read(str(path)))
