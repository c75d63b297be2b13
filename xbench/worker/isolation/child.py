"""A row's process: it holds one backend and its session. The reference stays in the worker."""

import faulthandler
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, cast

import psutil
import torch

from xbench import snapshot
from xbench.backends.base import Job
from xbench.backends.registry import backend_of, load_plugin
from xbench.backends.user.function import UserFunction
from xbench.backends.user.plugin import Plugin
from xbench.errors import Failed, ProcessDied, Unavailable, UsageError
from xbench.measure import advice
from xbench.measure.check.checker import Checker
from xbench.measure.check.reference import Reference
from xbench.measure.devices.base import DemoDevice, LiveDevice
from xbench.measure.kernel_session import load_own_kernels
from xbench.measure.session import Method, Session
from xbench.measure.timing import tampering
from xbench.measure.timing.rotation import Rotation
from xbench.ops.interface import OpCase, Signature, Tensors
from xbench.ops.precision import products_in
from xbench.ops.registry import builtin_ops, find_op, plugin_entry_points
from xbench.protocol.plan import Entry, Settings
from xbench.schema.case import Case
from xbench.user_code import describe
from xbench.worker.blame import DeviceFault, synchronize
from xbench.worker.isolation.channel import KNOWN_ERRORS, Channel, SharedMemory
from xbench.worker.process_state import measuring, new_context

_IMPORTED_ON_USE = ("ops.builtin.norm_case", "backends.user.adapting", "backends.user.builds")


class Start(NamedTuple):
    """The first message to a row's process."""

    entry: Entry
    settings: Settings
    op_files: list[str]
    scratch: list[Path]
    files: dict[str, bytes]
    import_path: list[str]


class CheckerKey(NamedTuple):
    """Stands for one of the worker's Checkers. Its inputs are sent the first time only."""

    key: int
    earlier: int
    inputs: "Tensors | None"


class _RemoteReference:
    def __init__(self, op_case: OpCase, inputs: Tensors, call: Callable[..., Any]) -> None:
        self.op_case, self.inputs, self._call = op_case, inputs, call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)


def import_own_modules() -> None:
    """Before forking, or the rows' processes would each import these, one after another."""
    builtin_ops()
    for name in _IMPORTED_ON_USE:
        importlib.import_module(f"xbench.{name}")


def serve_row(connection: Connection, memory: SharedMemory) -> None:
    faulthandler.enable(2)

    def in_forked_copy() -> None:
        # A kernel that calls fork() returns twice. The copy must not go on as a second worker.
        connection.close()
        Rotation.launch = lambda *_: os._exit(0)  # type: ignore[method-assign]

    os.register_at_fork(after_in_child=in_forked_copy)
    row = _Row()
    channel = row.channel = Channel(connection, memory, row)
    start: Start = channel.receive()
    sys.path[:] = start.import_path or sys.path
    with snapshot.using(start.files, start.scratch[-1] / "snapshot"), measuring(start.settings):
        row.begin(start)
        channel.serve()


class _Row:
    """The worker calls the public methods."""

    channel: Channel

    def begin(self, start: Start) -> None:
        """This runs none of the user's code, so all rows can do it at the same time."""
        self._start, self._context = start, new_context(start.settings, start.scratch)
        self._context.announce_build = functools.partial(self.channel.call, "announce_build")
        self._device: LiveDevice | None = None
        self._stack, self._checkers = ExitStack(), dict[int, Checker]()
        self._cannot_open: str | None = None
        self._grown_bytes = 0
        self._known_files = set(start.files)
        self._timer_functions: dict[str, object] | None = None
        plugin_entry_points()
        try:
            with suppress(Unavailable, UsageError):
                if not isinstance(backend := backend_of(start.entry), Plugin):
                    load_own_kernels(backend.choose_device(self._context), start.settings.timed)
        except RuntimeError as error:
            self._cannot_open = describe(error).partition("\n")[0]

    def continue_in(self, scratch: list[Path]) -> bool:
        """Whether a later Plan's cases would run as in a new process. Its folders replace ours."""
        files = snapshot.current
        assert files is not None
        self._context.scratch[:], files.folder = scratch, scratch[-1] / "snapshot"
        # After a few shapes, torch.compile makes slower code for any shape, and then none at all.
        return "torch._dynamo" not in sys.modules and not any(
            map(files.has_changed, files.contents)
        )

    def files_found(self) -> dict[str, bytes]:
        """Those that only running the code has found, since this was last called."""
        assert snapshot.current is not None
        found = {k: v for k, v in snapshot.current.contents.items() if k not in self._known_files}
        self._known_files.update(found)
        return found

    def cannot_open_device(self) -> str | None:
        return self._cannot_open

    def load(self) -> dict[str, Any]:
        """The backend's fields."""
        with self._users_code():
            # What an op's file sets must not apply to this row alone.
            with products_in(self._start.settings.precision):
                for file in self._start.op_files:
                    find_op(file)
            self._timer_functions = tampering.timer_functions()
            self._backend = load_plugin(backend_of(self._start.entry))
            if isinstance(self._backend, UserFunction):
                self._backend = self._backend.model_copy(update={"alone": True})
            return self._backend.model_dump(include={"name", "ops", "vendors"})

    def open(self, parameters: list[str]) -> tuple[str, str | None, dict[str, str], set[str]]:
        """The vendor; the name of an emulated device; the software; the parameters it takes."""
        with self._users_code():
            device = self._device = self._backend.device(self._context)
            emulated = device.record.name if isinstance(device, DemoDevice) else None
            taken = set(filter(self._backend.takes, parameters))
            return device.record.vendor, emulated, self._backend.software(self._context), taken

    def prepare(
        self, case: Case, signature: Signature, seed: int
    ) -> tuple[dict[str, object], tuple[str, ...]]:
        """The session's attributes, and the backend's habits."""
        assert self._device is not None
        entry, backend = self._start.entry, self._backend
        with self._users_code():
            self._op_case = find_op(case.op).for_case(case, signature)
            backend.check_op(case.op)
            job = Job(self._op_case, self._device, self._context, entry.label, seed, entry.variant)
            session = self._stack.enter_context(backend.prepare(job))
            self._session: Session | None = session
            names = [k for k, v in vars(Session).items() if k[0] != "_" and not callable(v)]
            return {name: getattr(session, name) for name in names}, backend.habits_for(case)

    def on_session(self, method: str, *arguments: object) -> tuple[Any, dict[int, Any], int]:
        """The result, each checker's findings, and the memory taken since the process began."""
        # Only xbench's own code runs in `check_sample`, and asking for a GPU's free memory is slow.
        with self._users_code(count_memory=method != "check_sample"):
            mirrored = [self._checker(a) if isinstance(a, CheckerKey) else a for a in arguments]
            result = getattr(self._session, method)(*mirrored)
        if isinstance(result, Method) and result.name == "clock":
            threads = torch.get_num_threads()
            if threads != self._start.settings.threads:
                result.warnings.append(advice.own_threads(threads))
        found = {key: (checker.errors, checker.varies) for key, checker in self._checkers.items()}
        return result, found, self._grown_bytes

    def close_session(self) -> int:
        assert self._device is not None
        with self._users_code():
            self._session = None
            self._checkers.clear()
            self._stack.close()
            self._device.release()
        return self._grown_bytes

    def _checker(self, sent: CheckerKey) -> Checker:
        if sent.inputs is not None:
            call = functools.partial(self._on_reference, sent.key)
            reference = cast(Reference, _RemoteReference(self._op_case, sent.inputs, call))
            self._checkers[sent.key] = Checker(reference, self._checkers.get(sent.earlier))
        return self._checkers[sent.key]

    def _on_reference(self, *arguments: object) -> Any:
        synchronize(self._device)
        return self.channel.call("on_reference", *arguments)

    @contextmanager
    def _users_code(self, count_memory: bool = True) -> Iterator[None]:
        device = self._device
        try:
            try:
                if device is not None:
                    device.select()
                before_bytes = self._used_bytes(device) if count_memory else 0
                yield
            finally:
                synchronize(device)
            if self._timer_functions is not None:
                tampering.check_unchanged(self._timer_functions)
            if count_memory:
                self._grown_bytes += self._used_bytes(device) - before_bytes
        except DeviceFault as fault:
            raise ProcessDied(str(fault)) from None
        except (*KNOWN_ERRORS, UsageError):
            raise
        except (Exception, SystemExit) as error:
            raise Failed(describe(error)) from None

    def _used_bytes(self, device: LiveDevice | None) -> int:
        """Only its changes mean anything."""
        if device is None or device.torch_device.type == "cpu":
            memory = psutil.Process().memory_info()
            return int(memory.rss - memory.shared)
        return -device.free_bytes()
