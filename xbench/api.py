"""`xbench.compare`, `xbench.run`, `xbench.op` and `xbench.load`: docs/python.md."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xbench import snapshot
from xbench.backends.base import Backend
from xbench.backends.registry import backend_of, find_backend, load_plugin, named_backends
from xbench.backends.user.function import CallableBackend
from xbench.cases.selection import Selection, select
from xbench.cases.sweep import Shape, parse_named_sizes, parse_shapes, sizes_of
from xbench.errors import Failed, OpError, UsageError
from xbench.ops.interface import Function, Operation
from xbench.ops.registry import find_op, is_object, name_for, prefer_installed, register
from xbench.ops.rowwise.op import Op
from xbench.ops.traced.op import TracedOp
from xbench.protocol.events import Listener
from xbench.protocol.plan import Entry, Plan, Settings
from xbench.report.formats import render
from xbench.report.rows import rows
from xbench.runner import planning
from xbench.runner.config import load_config
from xbench.runner.remote.placement import place
from xbench.runner.run import Runner
from xbench.runner.user_files import bundle_of
from xbench.schema import report
from xbench.schema.case import Param, as_list
from xbench.schema.config import ProgramConfig
from xbench.storage import reports as files
from xbench.worker.scratch import scratch_folders

if TYPE_CHECKING:
    from torch import Tensor

BackendLike = str | Function | Backend
OpLike = str | os.PathLike[str] | Operation | type[Op]
_SETTINGS = Settings.model_fields.keys() - {"inputs", "timed", "precision"}


class Report(report.Report):
    """A report that displays as its table."""

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict a result, as for a data frame."""
        return rows(self)

    def __repr__(self) -> str:
        return render(self, "table").rstrip("\n")

    __str__ = __repr__

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def load(path: str | os.PathLike[str]) -> Report:
    """A saved report. Raises ValueError, with the cause, for a file that is not one."""
    return _displayable(files.load(path))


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
    op: OpLike,
    backends: Sequence[BackendLike] | Mapping[str, BackendLike] | str = (),
    shape: Sequence[int] | Sequence[Sequence[int]] | str = (),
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
    # These keywords are newer than the plugin interface, so an op's parameter of the name wins.
    folder = Selection(op=os.fspath(op)).folder if isinstance(op, str | os.PathLike) else None
    found = None if folder else _op(op)
    output, resume, hosts, ray, size, precision, workloads = (
        None if found and name in found.defaults() else params.pop(name, None)
        for name in ("output", "resume", "hosts", "ray", "size", "precision", "workloads")
    )
    given = {k: str(v) if k == "device" and v else v for k, v in params.items() if k in _SETTINGS}
    settings = planning.make_settings({**given, "precision": precision})
    selection = Selection(
        op=found.name if found else f"{folder}/",
        workloads=[Path(each) for each in as_list(workloads or ())],
        sizes=_sizes(size or {}),
        shapes=_shapes(shape),
        dtypes=as_list(dtype),
        params={name: as_list(value) for name, value in params.items() if name not in _SETTINGS},
    )
    cases, op_files = select(selection)
    tables = load_config(None if config is None else Path(config))
    entries, objects = _entries(backends, variants or {}, tables.backends)
    plan = planning.make_plan(cases, entries, settings, op_files, tables.backends, None, not found)
    in_this_process = bool(objects) or bool(found and is_object(found.name))
    if in_this_process and (hosts or ray or resume):
        raise UsageError(
            "hosts, ray and resume need code that is in a file, to send it or to see whether it "
            "has changed: name each function as FILE.py:NAME, and the op as FILE.py."
        )
    if output is not None and not (isinstance(output, str | os.PathLike) and os.fspath(output)):
        raise UsageError(f"output={output!r} is not a path: give one like 'run.json'.")
    placement = place([str(name) for name in as_list(hosts or ())], ray or None, tables.hosts)
    runner = Runner(plan, placement, Path(output) if output else None, bool(resume))
    if in_this_process:
        return _displayable(runner.run(run_here=functools.partial(_run_in_this_process, objects)))
    return _displayable(runner.run())


def run(op: OpLike, backend: BackendLike, **tensors_and_params: Any) -> dict[str, Tensor]:
    """One backend's outputs for the caller's tensors, which are left as they were."""
    from xbench.worker.single_launch import run_once

    if isinstance(backend, str) and backend not in named_backends():
        programs = load_config(None).backends
        backend = backend_of(planning.parse_entry(backend, programs), programs)
    return run_once(_op(op), load_plugin(_backend(backend)), tensors_and_params)


def _displayable(plain: report.Report) -> Report:
    return Report.model_construct(**dict(plain))


def _run_in_this_process(objects: Mapping[str, Backend], plan: Plan, listener: Listener) -> None:
    from xbench.worker.blame import DeviceFault
    from xbench.worker.isolation.fork_server import ForkServer
    from xbench.worker.plan_run import run_plan

    bundle = bundle_of(plan, remote=False)
    files = {file.path: data for file, data in zip(bundle.files, bundle.contents, strict=True)}
    try:
        with (
            scratch_folders() as scratch,
            snapshot.using(files, scratch[-1] / "snapshot"),
            ForkServer() as server,
        ):
            run_plan(plan, listener, scratch, server, objects)
    except OpError as error:
        raise UsageError(str(error)) from None
    except DeviceFault as error:
        raise Failed(
            f"A kernel caused a device error that cannot be cleared ({error}). Restart Python. "
            "Name the function as FILE.py:NAME, and such an error costs only its row."
        ) from None


def _op(op: OpLike) -> Operation:
    if isinstance(op, str | os.PathLike):
        prefer_installed(text := os.fspath(op))
        return find_op(text)
    if not isinstance(made := op() if isinstance(op, type) else op, Operation):
        raise UsageError(f"{op!r} is not an op: give a name, a file, or xbench.op(…).")
    return register(made)


def _backend(backend: BackendLike) -> Backend:
    if isinstance(backend, Backend):
        return backend
    if isinstance(backend, str | os.PathLike):
        return find_backend(os.fspath(backend))
    if not callable(backend):
        raise UsageError(f"{backend!r} is not a backend: give a name or a callable.")
    name = getattr(getattr(backend, "func", backend), "__name__", type(backend).__name__)
    return CallableBackend(name=name, target=backend)


def _entries(
    backends: Sequence[BackendLike] | Mapping[str, BackendLike] | str,
    variants: Mapping[str, Sequence[Param]],
    programs: Mapping[str, ProgramConfig],
) -> tuple[list[Entry], dict[str, Backend]]:
    """The rows, and by label the backends among them that no text can name."""
    if isinstance(backends, str):
        backends = planning.split_backends(backends)
    labelled = backends.items() if isinstance(backends, Mapping) else [("", b) for b in backends]
    entries: list[Entry] = []
    objects: dict[str, Backend] = {}
    for label, given in labelled:
        if isinstance(given, str | os.PathLike):
            spec = os.fspath(given)
            entries.append(
                Entry(label=label, spec=spec, external=programs.get(spec))
                if label
                else planning.parse_entry(spec, programs)
            )
            continue
        backend = _backend(given)
        # Lambdas, and the closures of one function, share a name.
        same = sum(each.name == backend.name for each in objects.values())
        label = label or (f"{backend.name} ({same + 1})" if same else backend.name)
        entries.append(Entry(label=label, spec=f"<{label}>"))
        objects[entries[-1].spec] = backend
    tunable = [(objects.get(e.spec) or backend_of(e, programs)).tunable for e in entries]
    entries = planning.with_variants(entries, tunable, variants)
    return entries, {entry.label: objects[entry.spec] for entry in entries if entry.spec in objects}


def _shapes(shape: Any) -> list[Shape]:
    if isinstance(shape, str):
        return parse_shapes(shape)
    try:
        if any(isinstance(each, Sequence) for each in shape):
            return [parsed for each in shape for parsed in _shapes(each)]
        return [tuple(map(operator.index, shape))] if len(shape) else []
    except TypeError:
        raise UsageError(f"{shape!r} is not a shape: give one like (2, 64, 256).") from None


def _sizes(size: object) -> dict[str, list[int]]:
    if isinstance(size, str):
        return parse_named_sizes([size])
    if not isinstance(size, Mapping):
        raise UsageError(f'size={size!r} names no size: give one like {{"m": [64, 128]}}.')
    return {name: sizes_of(values) for name, values in size.items()}
