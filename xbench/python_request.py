"""From the arguments of `xbench.compare`, `xbench.check` or the fixture to a finished run."""

from __future__ import annotations

import functools
import operator
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from xbench import pickling, snapshot
from xbench.backends.base import Backend
from xbench.backends.registry import backend_of, find_backend
from xbench.backends.user.function import CallableBackend
from xbench.cases.selection import Selection, select, select_hard
from xbench.cases.sweep import Shape, parse_named_sizes, parse_shapes, sizes_of
from xbench.errors import Failed, OpError, UsageError, warn
from xbench.ops.backward.op import forward_of
from xbench.ops.interface import Function, Operation
from xbench.ops.registry import find_op, is_object, prefer_installed, register
from xbench.ops.rowwise.op import Op
from xbench.protocol.events import Listener
from xbench.protocol.plan import Entry, Plan, Settings
from xbench.runner import planning
from xbench.runner.config import load_config
from xbench.runner.kept_worker import KeptWorker
from xbench.runner.remote.placement import place
from xbench.runner.run import Runner
from xbench.runner.supervisor import supervise
from xbench.runner.user_files import bundle_of
from xbench.schema import report
from xbench.schema.case import Param, as_list
from xbench.schema.config import ProgramConfig
from xbench.user_code import packages_in
from xbench.worker.scratch import scratch_folders

BackendLike = str | Function | Backend
OpLike = str | os.PathLike[str] | Operation | type[Op]
Backends = Sequence[BackendLike] | Mapping[str, BackendLike] | str | Function
Shapes = Sequence[int] | Sequence[Sequence[int]] | str
# These keywords are newer than the plugin interface, so an op's parameter of the name wins.
_NEWER = (
    *("output", "resume", "hosts", "ray", "size", "precision", "workloads"),
    *("suite", "inputs", "explain", "layouts", "save_inputs", "backward"),
)
_SETTINGS = Settings.model_fields.keys() - {"timed", *_NEWER}


class InTest(NamedTuple):
    """What the fixture adds, so that Python objects are sent to a worker too."""

    worker: KeptWorker
    folder: Path
    module: ModuleType | None

    def save(self, value: object, what: str, name: str) -> str:
        return str(pickling.save(value, what, self.folder / name, self.module))


def run_request(
    op: OpLike | None,
    backends: Backends | None,
    shape: Shapes,
    dtype: object,
    variants: Mapping[str, Sequence[Param]] | None,
    config: str | os.PathLike[str] | None,
    params: dict[str, Any],
    timed: bool = True,
    test: InTest | None = None,
) -> report.Report:
    folder = Selection(op=os.fspath(op)).folder if isinstance(op, str | os.PathLike) else None
    found = None if folder or op is None else op_of(op)
    new = {
        k: params.pop(k) for k in _NEWER if k in params and not (found and k in found.defaults())
    }
    if found and test and is_object(found.name):
        own = forward_of(found)
        register(own, test.save(own, f"the op {own.name}", "op"))
    selection = Selection(
        op=found.name if found else f"{folder}/" if folder else None,
        sizes=_sizes(new.get("size") or {}),
        shapes=_shapes(shape),
        dtypes=as_list(dtype),
        params={name: as_list(value) for name, value in params.items() if name not in _SETTINGS},
        suite=[os.fspath(each) for each in as_list(new.get("suite") or ())],
        inputs=[Path(each) for each in as_list(new.get("inputs") or ())],
        workloads=[Path(each) for each in as_list(new.get("workloads") or ())],
        backward=bool(new.get("backward")),
    )
    given = {k: str(v) if k == "device" and v else v for k, v in params.items() if k in _SETTINGS}
    given |= {name: new.get(name) for name in ("precision", "explain")}
    given |= {"inputs": selection.input_files} | ({} if timed else {"timed": False, "cache": "hot"})
    settings, fuzzing = planning.make_settings(given), None
    if not timed:
        configs = [] if config is None else [Path(config)]
        fuzzing = planning.make_fuzzing(
            selection, configs, new.get("save_inputs"), new.get("layouts")
        )
    elif only_for_check := new.keys() & {"layouts", "save_inputs"}:
        raise UsageError(f"{only_for_check.pop()} is for xbench.check.")
    cases, op_files = (select if timed else select_hard)(selection)
    tables = load_config(None if config is None else Path(config))
    entries, objects = _entries(
        () if backends is None else backends, variants or {}, tables.backends
    )
    if backends is not None and not entries:
        # A search that finds no kernel must not pass. `compare` was released as running them all.
        if test or not timed:
            raise UsageError("backends is empty: name some, or leave it out for all.")
        warn("backends is empty, so all the built-in ones run.")
    named = [_by_its_file(entry, objects.get(entry.label)) for entry in entries]
    identities = {}
    if test is not None:
        for label, backend in objects.items():
            if isinstance(backend, CallableBackend) and pickling.home_of(backend.target):
                identities[label] = test.worker.identity_of(backend.target)
        entries = [_sent(e, objects, test, f"kernel{at}") for at, e in enumerate(named)]
        objects = {}
    plan = planning.make_plan(
        cases, entries, settings, op_files, tables.backends, fuzzing, selection
    )
    if test is not None and not (new.get("hosts") or new.get("ray")):
        in_test = {"import_path": list(map(str, sys.path)), "objects": identities}
        plan = plan.model_copy(update=in_test)

    output, resume, hosts, ray = map(new.get, ("output", "resume", "hosts", "ray"))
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
    run_here = functools.partial(_run_in_this_process, objects) if in_this_process else supervise
    runner.repeated_as = plan.model_copy(update={"entries": named or plan.entries})
    return runner.run(run_here=test.worker.run if test else run_here)


def _by_its_file(entry: Entry, backend: Backend | None) -> Entry:
    """A function that is a global of a file can be named as on the command line."""
    home = pickling.home_of(backend.target) if isinstance(backend, CallableBackend) else None
    if home is None:
        return entry
    # A command finds a file from any folder, so it names the module only where that runs more code.
    inits = (each / "__init__.py" for each in packages_in(home.module, Path(home.file)))
    module = home.module if any(each.is_file() and each.stat().st_size for each in inits) else None
    return entry.model_copy(update={"spec": f"{home.file}:{home.name}", "module": module})


def _sent(entry: Entry, objects: Mapping[str, Backend], test: InTest, name: str) -> Entry:
    if not entry.spec.startswith("<"):
        return entry
    if not isinstance(backend := objects[entry.label], CallableBackend):
        raise UsageError(f"{entry.label} is a Backend object: install it as a plugin, and name it.")
    return entry.model_copy(update={"spec": test.save(backend.target, entry.label, name)})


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


def op_of(op: OpLike) -> Operation:
    if isinstance(op, str | os.PathLike):
        prefer_installed(text := os.fspath(op))
        return find_op(text)
    if not isinstance(made := op() if isinstance(op, type) else op, Operation):
        raise UsageError(f"{op!r} is not an op: give a name, a file, or xbench.op(…).")
    return register(made)


def backend_from(backend: BackendLike) -> Backend:
    if isinstance(backend, Backend):
        return backend
    if isinstance(backend, str | os.PathLike):
        return find_backend(os.fspath(backend))
    if not callable(backend):
        raise UsageError(f"{backend!r} is not a backend: give a name or a callable.")
    name = getattr(getattr(backend, "func", backend), "__name__", type(backend).__name__)
    return CallableBackend(name=name, target=backend)


def _entries(
    backends: Backends,
    variants: Mapping[str, Sequence[Param]],
    programs: Mapping[str, ProgramConfig],
) -> tuple[list[Entry], dict[str, Backend]]:
    """The rows, and by label the backends among them that no text can name."""
    if isinstance(backends, str):
        backends = planning.split_backends(backends)
    elif callable(backends):
        backends = [backends]
    labelled = backends.items() if isinstance(backends, Mapping) else [("", b) for b in backends]
    entries: list[Entry] = []
    objects: dict[str, Backend] = {}
    for label, given in labelled:
        if isinstance(given, str | os.PathLike):
            spec = os.fspath(given)
            own = planning.entry_of(label, spec, programs) if label else None
            entries += planning.expanded(own or planning.parse_entry(spec, programs))
            continue
        backend = backend_from(given)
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
