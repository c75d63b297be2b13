"""A user's function: `FILE.py:NAME`, or a callable given to `xbench.compare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from xbench.backends.base import Backend
from xbench.backends.context import Context, Job
from xbench.ops.base import Function
from xbench.schema.errors import Failed, unknown
from xbench.schema.user_code import describe, import_file

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice


class Callable(Backend):
    target: Function
    tunable: bool = True

    def function(self, job: Job) -> Function:
        return self.target


class FunctionInFile(Backend):
    path: Path
    attribute: str
    tunable: bool = True

    def device(self, context: Context) -> LiveDevice:
        device = super().device(context)
        device.select()
        self._load()
        return device

    def function(self, job: Job) -> Function:
        return self._load()

    def _load(self) -> Function:
        try:
            module = import_file(self.path)
        except (Exception, SystemExit) as error:
            raise Failed(f"{self.path} cannot be loaded: {describe(error)}") from None
        function: Function | None = getattr(module, self.attribute, None)
        if not callable(function):
            names = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
            raise unknown(f"function in {self.path}:", self.attribute, names)
        return function
