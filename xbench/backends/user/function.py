"""A user's function, module or operator: named in a file or a module, or given as an object."""

from __future__ import annotations

import dataclasses
import gc
import importlib.util
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from xbench import snapshot
from xbench.backends.base import Backend, Context, Job, interpreting
from xbench.backends.binding import is_forward, names_of, takes
from xbench.backends.calls import Call, parse_call
from xbench.errors import Failed, Unavailable, Unsupported, UsageError, unknown
from xbench.measure.session import Kernel
from xbench.ops.interface import Function
from xbench.protocol.plan import MODEL_CLASS
from xbench.user_code import describe, import_file, is_users, own_module_file

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice

_INTERPRETER_TRUNCATES = (
    ". Triton's interpreter truncates to bfloat16 where a GPU rounds, so that bias is the "
    "interpreter's: check it in float16, or on a GPU"
)


def _may_use_triton() -> bool:
    """Triton loads its interpreter when it first wraps a kernel in it, which PyTorch may cause."""
    if (interpreter := sys.modules.get("triton.runtime.interpreter")) is None:
        return False
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        with suppress(OSError):
            if is_users(file) and b"triton" in snapshot.read(file):
                return True
    kernels = (each for each in gc.get_objects() if type(each) is interpreter.InterpretedFunction)
    return any(each.fn.__module__.partition(".")[0] not in ("triton", "torch") for each in kernels)


class UserFunction(Backend):
    tunable: bool = True
    call: str | None = None
    """As it was typed."""
    alone: bool = False
    """Whether it has the process to itself."""

    def load(self) -> Function:
        raise NotImplementedError

    @property
    def typed(self) -> str | None:
        """Its spec, without the call."""
        return self.name.removesuffix(self.call or "").rstrip()

    @property
    def parsed_call(self) -> Call | None:
        return None if self.call is None else parse_call(self.call)

    def takes(self, parameter: str) -> bool:
        return takes(self._argument_names(), parameter)

    def _argument_names(self) -> list[str]:
        """Of the operands and parameters that it may take."""
        return names_of(self.load()) if (call := self.parsed_call) is None else call.names

    def kernel(self, job: Job) -> Kernel:
        derivative = job.op_case.signature.derivative
        if derivative is not None and is_forward(self._argument_names(), job):
            from xbench.backends.autograd import differentiated
            from xbench.backends.user.adapting import gradient_in, suggested_call

            try:
                forward = self.kernel(job.forward)
            except Unsupported as error:
                if self.call is None and (gradient := gradient_in(self.load(), job.forward)):
                    raise Unsupported(
                        f"A backward function names {derivative.incoming[0]}. If that is its "
                        f"{gradient}, say how to call it, such as "
                        f"{suggested_call(self.load(), job, self.typed)[1]}"
                    ) from None
                raise Unsupported(
                    f"{str(error).removesuffix('.')}. It is run as a forward, since it names no "
                    f"gradient: a backward function names {derivative.incoming[0]}."
                ) from None
            return differentiated(forward, job)
        kernel = self._kernel(job)
        emulated = interpreting() and _may_use_triton()
        on_bias = _INTERPRETER_TRUNCATES * (emulated and job.case.dtype == "bfloat16")
        return dataclasses.replace(kernel, emulated=emulated, hint_on_truncating=on_bias)

    def _kernel(self, job: Job) -> Kernel:
        from xbench.backends.user.adapting import adapted

        return adapted(self.load(), self.parsed_call, job, self.typed)


class CallableBackend(UserFunction):
    target: Function

    @property
    def typed(self) -> None:
        return None

    def load(self) -> Function:
        return self.target


class _Imported(UserFunction):
    attribute: str

    def imported(self) -> ModuleType:
        raise NotImplementedError

    def device(self, context: Context) -> LiveDevice:
        from xbench.backends.user import builds

        device = super().device(context)
        device.select()
        if self.alone:
            builds.manage_extensions(context)
        self.load()
        if self.alone:
            builds.announce_triton(context)
        return device

    def load(self) -> Function:
        place = str(self.typed).removesuffix(f":{self.attribute}")
        try:
            module = self.imported()
        except (Unavailable, Failed):
            raise
        except (Exception, SystemExit) as error:
            raise Failed(f"{place} cannot be loaded: {describe(error)}") from None
        is_operator = self.attribute.startswith("torch.ops.")
        found: object = sys.modules["torch"] if is_operator else module
        for name in self.attribute.split(".")[is_operator:]:
            found = getattr(found, name, None)
        if callable(found):
            return found
        if is_operator:
            raise UsageError(
                f"{self.attribute} is not registered. Name the file or module that registers it, "
                f"as in ops.py:{self.attribute}."
            )
        known = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
        kind = "class" if self.attribute == MODEL_CLASS else "function"
        raise unknown(f"{kind} in {place}:", self.attribute, known)


class FunctionInFile(_Imported):
    path: Path
    """Absolute, as the function may change the working folder."""
    dotted: str | None = None
    """If it was named as a module."""

    def imported(self) -> ModuleType:
        return import_file(self.path, self.alone, self.dotted)


class FunctionInModule(_Imported):
    """An installed one. For an operator, that is the package with its namespace's name, if any."""

    dotted: str

    def imported(self) -> ModuleType:
        name = self.dotted
        if name == "torch" and self.attribute.startswith("torch.ops."):
            namespace = self.attribute.split(".")[2]
            name = namespace if importlib.util.find_spec(namespace) else name
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise Unavailable(_no_module(name, str(error.name))) from None


def _no_module(name: str, missing: str) -> str:
    """The user's own packages are not on sys.path, so Python misses even their first name."""
    parts = name.split(".")
    for count in range(len(parts) - 1, missing.count("."), -1):
        file = own_module_file(package := ".".join(parts[:count]))
        if file or Path(*parts[:count]).is_dir():
            return f"{package} has no module {parts[count]}."
    if "." in missing:
        return "{} has no module {}.".format(*missing.rsplit(".", 1))
    return f"There is no module {missing}: install it, or run in the folder that has it."


class PickledFunction(UserFunction):
    """What the pytest fixture was given."""

    path: Path

    @property
    def typed(self) -> None:
        return None

    def load(self) -> Function:
        from xbench.pickling import load

        function: Function = load(self.path)
        return function
