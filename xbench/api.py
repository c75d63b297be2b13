"""`xbench.compare`, `xbench.check`, `xbench.run`, `xbench.op` and `xbench.load`: docs/python.md."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from xbench.backends.registry import backend_of, is_taken, load_plugin
from xbench.errors import UsageError
from xbench.ops.interface import Function, Operation
from xbench.ops.registry import backward_of, name_for
from xbench.ops.traced.op import TracedOp
from xbench.python_request import (
    BackendLike,
    Backends,
    OpLike,
    Shapes,
    backend_from,
    op_of,
    run_request,
)
from xbench.report.formats import render
from xbench.report.objections import objections
from xbench.report.rows import rows
from xbench.runner import planning
from xbench.runner.config import load_config
from xbench.schema import report
from xbench.schema.case import Param
from xbench.storage import reports as files

if TYPE_CHECKING:
    from torch import Tensor


class Report(report.Report):
    """A report that displays as its table."""

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict a result, as for a data frame."""
        return rows(self)

    @property
    def ok(self) -> bool:
        """Nothing is wrong, failed or timed out, and every backend that was named has run."""
        return not objections(self)

    def assert_ok(self, fail_slower: float | str | None = None) -> None:
        """Raise AssertionError, with the reasons, unless it is `ok`.

        `fail_slower` is as the flag, or a fraction: "5%" or 0.05.
        """
        __tracebackhide__ = True
        if found := objections(self, None if fail_slower is None else _fraction(fail_slower)):
            raise AssertionError("\n".join(found))

    def __repr__(self) -> str:
        return render(self, "table").rstrip("\n")

    __str__ = __repr__

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


class _CheckReport(Report):
    """Programs may rely on other reports always being true."""

    def __bool__(self) -> bool:
        return self.ok


def load(path: str | os.PathLike[str]) -> Report:
    """A saved report. Raises ValueError, with the cause, for a file that is not one."""
    return displayable(files.load(path))


def op(
    reference: Function,
    make_inputs: Function,
    *,
    name: str | None = None,
    flops: Function | int | None = None,
    bytes_moved: Function | int | None = None,
) -> Operation:
    """An op from a PyTorch reference, and a function that returns its arguments.

    `flops` and `bytes_moved` replace xbench's counts, and may take `make_inputs`'s keywords.
    """
    own = getattr(reference, "__name__", type(reference).__name__)
    name = name_for(name or ("op" if own in ("reference", "<lambda>") else own))
    return TracedOp(name, reference, make_inputs, flops=flops, bytes_moved=bytes_moved)


def compare(
    op: OpLike | None = None,
    backends: Backends | None = None,
    shape: Shapes = (),
    dtype: object = (),
    *,
    variants: Mapping[str, Sequence[Param]] | None = None,
    config: str | os.PathLike[str] | None = None,
    **params: Any,
) -> Report:
    """Check and time backends. Other keywords are the op's parameters, or flags such as `iters`.

    `shape`, `dtype` and each parameter may be a list, to sweep. With a callable, or an op that is
    an object, those run in this process, where nothing isolates a crash.
    """
    return displayable(run_request(op, backends, shape, dtype, variants, config, params))


def check(
    op: OpLike | None = None,
    backends: Backends | None = None,
    shape: Shapes = (),
    dtype: object = (),
    *,
    variants: Mapping[str, Sequence[Param]] | None = None,
    config: str | os.PathLike[str] | None = None,
    **params: Any,
) -> Report:
    """As `compare`, but it looks for wrong answers as `xbench check` does, and times nothing.

    Its report is true only if it is `ok`, so `assert xbench.check(…)` fails on a wrong kernel.
    """
    found = run_request(op, backends, shape, dtype, variants, config, params, False)
    return _CheckReport.model_construct(**dict(found))


def _fraction(given: float | str) -> float:
    with suppress(ValueError):
        number = float(str(given).strip().removesuffix("%"))
        if 0 <= number < math.inf:
            return number if number < 1 and "%" not in str(given) else number / 100
    raise UsageError(f"fail_slower={given!r} is not a percentage: give one like '5%'.")


def run(op: OpLike, backend: BackendLike, **tensors_and_params: Any) -> dict[str, Tensor]:
    """One backend's outputs for the caller's tensors, which are left as they were."""
    from xbench.worker.single_launch import run_once

    if isinstance(backend, str) and not is_taken(backend):
        programs = load_config(None).backends
        backend = backend_of(planning.parse_entry(backend, programs), programs)
    found = op_of(op)
    if "backward" not in found.defaults() and tensors_and_params.pop("backward", False):
        found = backward_of(found)
    return run_once(found, load_plugin(backend_from(backend)), tensors_and_params)


def displayable(plain: report.Report) -> Report:
    return Report.model_construct(**dict(plain))
