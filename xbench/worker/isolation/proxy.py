"""The worker's side: a Backend and a Session that pass each call to the row's process."""

import abc
import functools
import itertools
import os
import signal
import statistics
import time
from contextlib import suppress
from typing import Any

import psutil

from xbench import snapshot
from xbench.backends.base import Backend, Context, Job
from xbench.errors import Failed, ProcessDied, Wrong
from xbench.measure.check.checker import Checker
from xbench.measure.devices.base import LiveDevice
from xbench.measure.session import Session
from xbench.measure.timing.quiet import wait_until_quiet
from xbench.ops.registry import find_op, forward_name
from xbench.processes import Tail, describe_exit, kill_session, last_output, with_output
from xbench.protocol.plan import Entry, Plan
from xbench.schema.case import Case
from xbench.worker.isolation.channel import Channel
from xbench.worker.isolation.child import CheckerKey, Start
from xbench.worker.isolation.fork_server import ForkServer

# A process that keeps more than this after a case is replaced, so that a leak cannot add up.
_MAX_KEPT_BYTES = 1 << 30
_CLEAN_UP_S = 0.5


class RowProcess:
    """One row's process. It is stopped between calls, so that nothing it left running competes."""

    def __init__(self, entry: Entry, plan: Plan, context: Context, server: ForkServer) -> None:
        self._entry, self._plan, self._context, self._server = entry, plan, context, server
        self._live: tuple[int, Channel, Tail] | None = None
        self._opened: tuple[str, str | None, dict[str, str], set[str]] | None = None
        self.checkers: dict[int, Checker] = {}
        self.has_died = False

    @property
    def running(self) -> bool:
        return self._live is not None

    def start(self) -> None:
        """It returns at once, while the process opens its device."""
        if self._live is None:
            pid, connection, output = self._server.start()
            self._live = pid, Channel(connection, self._server.memory, self), output
            context, files = self._context, snapshot.current.contents if snapshot.current else {}
            ops, path = self._plan.op_files, self._plan.import_path
            with suppress(EOFError):
                self._live[1].send(
                    Start(self._entry, context.settings, ops, context.scratch, files, path)
                )

    def continue_in(self, plan: Plan, context: Context) -> None:
        """For a later Plan with the same settings. It is stopped if its code is out of date."""
        self._plan, self._context, self._opened = plan, context, None
        with suppress(ProcessDied):
            if not self.call("continue_in", context.scratch):
                self.stop(wait=False)
        self.has_died = False

    def open(self) -> tuple[str, str | None, dict[str, str], set[str]]:
        """Loads the backend, unless this process has done so."""
        if self._opened is None:
            ops = {case.op for case in self._plan.cases}
            self.call("load")
            self._opened = self.call("open", [n for op in ops for n in find_op(op).defaults()])
            self.keep_files()
        assert self._opened is not None
        return self._opened

    def keep_files(self) -> None:
        """So that a process which starts later gets the files as this one read them."""
        for file, data in self.call("files_found").items():
            if snapshot.current is not None:
                snapshot.current.contents.setdefault(file, data)

    def call(self, method: str, *arguments: object) -> Any:
        self.start()
        assert self._live is not None
        pid, channel, output = self._live
        _signal(pid, signal.SIGCONT)
        try:
            return channel.call(method, *arguments)
        except EOFError:
            self.has_died, channel.waiting = True, False
            # Its descriptors close just before its exit status is set.
            _wait_for_exit(pid)
            reason = f"its process {describe_exit(self.stop())}"
            raise ProcessDied(with_output(reason, last_output(output))) from None
        except ProcessDied:
            self.has_died = True
            self.stop()
            raise
        finally:
            if self._live is not None and channel.waiting:
                self.stop()
            elif self._live is not None:
                _signal(pid, signal.SIGSTOP)

    def stop(self, wait: bool = True) -> int:
        """Ends the process and all that it started. With `wait`, returns its exit status."""
        if self._live is None:
            return 0
        (pid, channel, _), self._live, self._opened = self._live, None, None
        if channel.waiting:
            # An interrupt first, so that a build in progress removes its folder.
            _signal(pid, signal.SIGINT)
            _wait_for_exit(pid)
        kill_session(pid, wait_s=0)
        channel.connection.close()
        if wait:
            return self._server.wait(pid)
        self._server.wait_later(pid)
        return 0

    def announce_build(self, text: str | None) -> None:
        self._context.announce_build(text)

    def on_reference(self, key: int, method: str, *arguments: object) -> object:
        return getattr(self.checkers[key].reference, method)(*arguments)


def _signal(pid: int, number: int) -> None:
    """A process that has not yet made its own group has no children either."""
    with suppress(OSError):
        (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, number)


def _wait_for_exit(pid: int) -> None:
    """It stays a zombie until the fork server waits for it."""
    deadline = time.monotonic() + _CLEAN_UP_S
    with suppress(psutil.Error):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.002)


class IsolatedBackend(Backend):
    model_config = {"arbitrary_types_allowed": True}

    process: RowProcess
    taken: set[str] = set()
    habits_by_case: dict[Case, tuple[str, ...]] = {}

    def device(self, context: Context) -> LiveDevice:
        vendor, emulated, _, taken = self.process.open()
        self.taken.update(taken)
        return context.devices.of_demo(vendor, emulated or "", emulated=emulated is not None)

    def software(self, context: Context) -> dict[str, str]:
        return self.process.open()[2]

    def takes(self, parameter: str) -> bool:
        return parameter in self.taken

    def has_op(self, name: str) -> bool:
        """Its process knows whether it has a backward pass."""
        return super().has_op(name) or super().has_op(forward_name(name))

    def habits_for(self, case: Case) -> tuple[str, ...]:
        return self.habits_by_case[case]

    def restart(self) -> None:
        self.process.stop()

    def prepare(self, job: Job) -> Session:
        self.process.open()
        arguments = job.case, job.op_case.signature, job.seed
        facts, self.habits_by_case[job.case] = self.process.call("prepare", *arguments)
        return _RemoteSession(self.process, job.device, facts)  # type: ignore[abstract]


def _forwarding(session: type[Session]) -> type[Session]:
    """Gives the class every public method of Session, each as a call to `_forward`."""
    for name, method in vars(Session).items():
        if callable(method) and not name.startswith("_"):
            setattr(session, name, functools.partialmethod(vars(session)["_forward"], name))
    return abc.update_abstractmethods(session)


@_forwarding
class _RemoteSession(Session):
    def __init__(self, process: RowProcess, device: LiveDevice, facts: dict[str, object]) -> None:
        self._process, self._device = process, device
        vars(self).update(facts)
        self._sampled_bytes: list[int] = []

    def _forward(self, method: str, *arguments: object) -> Any:
        process = self._process
        if not process.running:
            raise ProcessDied("its process ended earlier in this case")
        if method in ("start_timing", "samples") and self._device.record.vendor == "cpu":
            wait_until_quiet()
        sent = [self._key(each) if isinstance(each, Checker) else each for each in arguments]
        result, found, grown_bytes = process.call("on_session", method, *sent)
        for key, (errors, varies) in found.items():
            process.checkers[key].errors, process.checkers[key].varies = errors, varies
        if method == "samples":
            self._refuse_leak(grown_bytes)
        return result

    def _key(self, checker: Checker) -> CheckerKey:
        inputs = None if id(checker) in self._process.checkers else checker.reference.inputs
        self._process.checkers[id(checker)] = checker
        return CheckerKey(id(checker), id(checker.earlier), inputs)

    def _refuse_leak(self, grown_bytes: int) -> None:
        """Before the other rows run out of memory."""
        self._sampled_bytes.append(grown_bytes)
        leaked_bytes = grown_bytes - self._sampled_bytes[0]
        if leaked_bytes <= _MAX_KEPT_BYTES:
            return
        # A GPU tells only what is free. Other programs change that too, but not in every sample.
        steps = [after - before for before, after in itertools.pairwise(self._sampled_bytes)]
        is_steady = len(steps) > 1 and 2 * len(steps) * statistics.median_low(steps) > leaked_bytes
        if is_steady and leaked_bytes > self._device.free_bytes():
            self._process.stop()
            raise Failed(
                f"it leaks memory: its launches took {leaked_bytes / 1e9:.1f} GB and kept it, "
                "which is over half of what was free"
            )

    def __exit__(self, *exception: object) -> None:
        process = self._process
        process.checkers.clear()
        try:
            if process.running:
                process.keep_files()
                if process.call("close_session") > _MAX_KEPT_BYTES:
                    process.stop()
        except (Failed, Wrong):
            process.stop()
