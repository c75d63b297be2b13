"""Which rows get a process, and how many of those run at once."""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress

from xbench.backends.base import Backend, Context
from xbench.backends.registry import backend_of
from xbench.backends.user.function import UserFunction
from xbench.backends.user.plugin import Plugin
from xbench.backends.user.source import SourceFile
from xbench.errors import Unavailable, UsageError
from xbench.measure.devices.pool import KIND_OF_VENDOR
from xbench.ops.registry import is_object
from xbench.protocol.plan import Entry, Plan
from xbench.schema.result import FAILING, Result
from xbench.worker.blame import BackendSlot
from xbench.worker.isolation.fork_server import ForkServer
from xbench.worker.isolation.proxy import IsolatedBackend, RowProcess

MAX_PROCESSES = 32
# A GPU's context, and the buffer that evicts its cache. Half of the memory is left for the cases.
_PROCESS_BYTES = 1 << 30
# A GPU's driver makes one context at a time. The earlier rows load while later ones wait for it.
_STARTING_TOGETHER = 8
_MOST_KEPT = 4
_AFTER_OTHER_TESTS = "Its process had run earlier tests: if it passes alone, it keeps some state."
# The processes of `Plan.objects`, between Plans. The least recently used is first.
_kept: dict[str, RowProcess] = {}


class RowProcesses(AbstractContextManager["RowProcesses"]):
    def __init__(
        self, entries: Sequence[Entry], plan: Plan, context: Context, server: ForkServer
    ) -> None:
        # A profiler may follow only one process, and a profiled row's time is not to be trusted.
        wanted = entries if plan.cases and not plan.settings.profile else []
        # Another process could not load an op that was given as an object.
        if any(is_object(case.op) for case in plan.cases[:1]):
            wanted = []
        self._may_isolate = bool(wanted)
        self._new = functools.partial(RowProcess, plan=plan, context=context, server=server)
        self.by_label = {entry.label: self._new(entry) for entry in filter(_is_users_code, wanted)}
        self._keys = {e.label: _key(e, plan) for e in wanted if e.label in plan.objects}
        """Of the rows whose processes may be kept."""
        self._loading: list[str] = []
        self._continued = set()
        for label, key in self._keys.items():
            if key in _kept:
                process = self.by_label[label] = _kept.pop(key)
                process.continue_in(plan, context)
                if process.running:
                    self._continued.add(label)
        self.limit = MAX_PROCESSES
        with suppress(Unavailable):
            if self.by_label:
                devices = context.devices.of("cpu"), context.devices.chosen(*KIND_OF_VENDOR)
                free_bytes = min(device.free_bytes() for device in devices)
                self.limit = max(min(free_bytes // 2 // _PROCESS_BYTES, MAX_PROCESSES), 2)

    def another(self, entry: Entry, stack: ExitStack) -> Backend | None:
        """Any backend in a new process, which ends with the stack. None if it cannot have one."""
        if not self._may_isolate or entry.spec.startswith("<"):
            return None
        stack.callback((process := self._new(entry)).stop)
        if process.call("cannot_open_device") is not None:
            return None
        return IsolatedBackend(process=process, **process.call("load"))

    def start_from(self, label: str) -> None:
        """While loading: start this row's process and the next ones together, as that is slow."""
        if label not in self._loading:
            labels = list(self.by_label)
            self._loading = labels[labels.index(label) :][: self.limit]
            self._stop_all_but(self._loading)
        self._start(self._loading[self._loading.index(label) :][:_STARTING_TOGETHER])

    def run_only(self, labels: Sequence[str]) -> None:
        self._stop_all_but(labels)
        self._start(labels)

    def _stop_all_but(self, labels: Sequence[str]) -> None:
        for label, process in self.by_label.items():
            if label not in labels:
                process.stop()

    def _start(self, labels: Sequence[str]) -> None:
        for label in labels:
            if label in self.by_label:
                self.by_label[label].start()

    def groups(self, slots: Sequence[BackendSlot], baseline: str | None) -> list[list[BackendSlot]]:
        """The slots in groups that run one after another. The baseline is in each."""
        isolated = [s for s in slots if s.entry.label in self.by_label and s.outcome is None]
        if len(isolated) <= self.limit:
            return [list(slots)]
        shared = [slot for slot in slots if slot.entry.label == baseline]
        others = [slot for slot in isolated if slot.entry.label != baseline]
        size = self.limit - len(shared)
        later = {slot.entry.label for slot in others[size:]}
        first = [slot for slot in slots if slot.entry.label not in later]
        return [first, *(shared + others[at : at + size] for at in range(size, len(others), size))]

    def take_deaths(self) -> set[str]:
        """The rows whose process has died since the last call."""
        died = {label for label, process in self.by_label.items() if process.has_died}
        for label in died:
            self.by_label[label].has_died = False
        return died

    def note_failures(self, results: Sequence[Result]) -> None:
        """A kernel that failed may have damaged its process, or been misled by what it kept."""
        for row in results:
            if row.status in FAILING:
                self._keys.pop(row.backend, None)
                if row.backend in self._continued:
                    row.reason = f"{(row.reason or '').rstrip('.')}. {_AFTER_OTHER_TESTS}"

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        for label, process in self.by_label.items():
            if kind is None and process.running and label in self._keys:
                _kept[self._keys[label]] = process
            else:
                process.stop(wait=False)
        for key in list(_kept)[:-_MOST_KEPT]:
            _kept.pop(key).stop(wait=False)


def _key(entry: Entry, plan: Plan) -> str:
    """All that a process is started with, but for its files and folders."""
    settings = plan.model_dump_json(include={"settings", "op_files", "import_path"})
    return f"{plan.objects[entry.label]} {entry.model_dump_json()} {settings}"


def _is_users_code(entry: Entry) -> bool:
    """Programs have processes of their own already."""
    with suppress(UsageError):
        return isinstance(backend_of(entry), UserFunction | SourceFile | Plugin)
    return False
