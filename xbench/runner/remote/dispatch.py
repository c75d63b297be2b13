"""Running assignments in parallel: each slot has a thread, which takes cases from a queue."""

import queue
import threading
from collections import Counter, deque
from collections.abc import Sequence

from xbench.protocol.events import (
    Building,
    CaseFinished,
    DeviceOpened,
    Event,
    Listener,
    Notice,
    Ready,
    Refused,
    Turn,
    Unreachable,
)
from xbench.runner.remote.assignments import NO_DEVICE, Assignment, WorkerSlot
from xbench.runner.supervisor import PLACEHOLDER_ENTRIES, WorkerStopped
from xbench.schema.case import Case
from xbench.schema.report import Device
from xbench.schema.result import Result, Status

_MOST_DISCONNECTS = 3
_JOIN_S = 1.0


class CaseQueue:
    def __init__(self, cases: Sequence[Case], slots: int) -> None:
        self._waiting = list(cases)
        self._slots, self._busy = slots, 0
        self._disconnects: Counter[Case] = Counter()
        self._cancelled = False
        self._changed = threading.Condition()

    def has_work(self) -> bool:
        return bool(self._waiting) and not self._cancelled

    def wait_for_work(self) -> bool:
        """False once the queue is empty and no slot holds a case that it might give back."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._busy or self._cancelled)
            return self.has_work()

    def take(self) -> list[Case]:
        """Cases for an idle slot. Sweeps run from small to large, so each gets every nth case.

        It takes many at once because a worker takes seconds to start. `give_back` must follow.
        """
        with self._changed:
            idle = self._slots - self._busy
            self._busy += 1
            taken = self._waiting[::idle]
            del self._waiting[::idle]
            return taken

    def give_back(self, unfinished: Sequence[Case]) -> None:
        with self._changed:
            self._waiting[:0] = unfinished
            self._busy -= 1
            self._changed.notify_all()

    def count_disconnect(self, case: Case) -> bool:
        """True at the limit, so that a case that crashes machines does not crash them all."""
        with self._changed:
            self._disconnects[case] += 1
            return self._disconnects[case] >= _MOST_DISCONNECTS

    def remove_slot(self) -> list[Case]:
        """Removing the last slot returns the waiting cases, which now cannot run."""
        with self._changed:
            self._slots -= 1
            if self._slots:
                return []
            never_run, self._waiting = self._waiting, []
            return never_run

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()


def dispatch(assignments: Sequence[Assignment], listener: Listener) -> None:
    """The listener gets a CaseFinished for every case of every assignment, once."""
    for last in (False, True):
        group = [assignment for assignment in assignments if assignment.last == last]
        _run_in_parallel(group, listener, several=len(assignments) > 1)


def _run_in_parallel(assignments: Sequence[Assignment], listener: Listener, several: bool) -> None:
    # None says that a thread has ended.
    events: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()

    def run_slot(runner: _SlotRunner) -> None:
        try:
            runner.work()
        except Exception as error:
            events.put(error)
        events.put(None)

    runners = []
    for assignment in assignments:
        cases_left = CaseQueue(assignment.plan.cases, len(assignment.slots))
        emit = _with_placeholder_device(assignment, events.put) if several else events.put
        runners += [_SlotRunner(assignment, slot, cases_left, emit) for slot in assignment.slots]
    threads = [threading.Thread(target=run_slot, args=(each,), daemon=True) for each in runners]
    try:
        for thread in threads:
            thread.start()
        running = len(threads)
        while running:
            if (event := events.get()) is None:
                running -= 1
            elif isinstance(event, Exception):
                raise event
            else:
                listener(event)
    except BaseException:
        # All at once, so that a stalled machine does not keep the others running.
        stoppers = [threading.Thread(target=each.stop, daemon=True) for each in runners]
        for stopper in stoppers:
            stopper.start()
        for stopper in stoppers:
            stopper.join()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_JOIN_S)
        raise


def _with_placeholder_device(assignment: Assignment, emit: Listener) -> Listener:
    """Two assignments' rows for one backend and case must differ, even if neither has a device."""
    key = assignment.name + NO_DEVICE
    device = Device(name=assignment.name, vendor=assignment.vendor, host=assignment.name)

    def emit_with_device(event: Event) -> None:
        for result in event.results if isinstance(event, CaseFinished) else ():
            if result.device is None:
                result.device = key
                emit(DeviceOpened(id=key, device=device))
        emit(event)

    return emit_with_device


class _SlotRunner:
    """Runs cases from the queue in one slot, until none is left or the slot fails."""

    def __init__(
        self, assignment: Assignment, slot: WorkerSlot, cases_left: CaseQueue, emit: Listener
    ) -> None:
        self._assignment, self._slot = assignment, slot
        self._cases_left, self._emit = cases_left, emit
        self._entries = assignment.plan.entries or PLACEHOLDER_ENTRIES
        self._taken: deque[Case] = deque()
        self._ready = False
        self._other_vendors: dict[str | None, str] = {}
        self._earlier_disconnect: Unreachable | None = None

    def stop(self) -> None:
        self._cases_left.cancel()
        self._slot.stop()

    def work(self) -> None:
        while self._cases_left.wait_for_work():
            try:
                end = self._slot.acquire(self._cases_left.has_work, self._listen) or self._run()
            finally:
                self._slot.release()
            if end is not None:
                self._remove_slot(end)
                return

    def _run(self) -> Refused | Unreachable | None:
        """Take cases and run them. Returns an event only if the slot cannot be used again."""
        self._taken, self._ready = deque(self._cases_left.take()), False
        try:
            if not self._taken:
                return None
            update = {"cases": list(self._taken), "host": self._slot.name}
            end = self._slot.run(self._assignment.plan.model_copy(update=update), self._listen)
            if isinstance(end, Refused) and end.fatal:
                raise WorkerStopped(end)
            if isinstance(end, Refused) and end.case is not None and end.case in self._taken:
                self._taken.remove(end.case)
                self._report_not_run([end.case], "unsupported", end.reason)
            elif isinstance(end, Unreachable) and self._ready:
                self._earlier_disconnect = end
                self._emit(Notice(text=f"{self._slot.name}: the worker was lost."))
                if self._taken and self._cases_left.count_disconnect(self._taken[0]):
                    reason = f"Every worker that began this case was lost. {end.reason}"
                    self._report_not_run([self._taken.popleft()], "failed", reason)
            else:
                return end
            return None
        finally:
            self._cases_left.give_back(self._taken)

    def _remove_slot(self, end: Refused | Unreachable) -> None:
        status: Status = end.status if isinstance(end, Unreachable) else "unavailable"
        reason = end.reason
        if self._earlier_disconnect is not None:
            status = "failed"
            reason = f"{self._earlier_disconnect.reason}\nOn the next try: {reason}"
        never_run = self._cases_left.remove_slot()
        if not never_run:  # No row will carry the reason, so print it.
            self._emit(Notice(text=f"{self._slot.name} is left out. {reason}"))
        self._report_not_run(never_run, status, reason)

    def _report_not_run(self, cases: Sequence[Case], status: Status, reason: str) -> None:
        run, reason = self._assignment.plan.run, f"{self._slot.name}: {reason}"
        for case in cases:
            results = [
                Result(run=run, case=case, backend=entry.label, status=status, reason=reason)
                for entry in self._entries
            ]
            self._emit(CaseFinished(results=results))

    def _listen(self, event: Event) -> None:
        if isinstance(event, CaseFinished):
            self._taken.popleft()
            self._earlier_disconnect = None
            results = [self._check_device(result) for result in event.results]
            self._emit(event.model_copy(update={"results": results}))
        elif isinstance(event, Building):
            self._emit(Building(text=f"{self._slot.name}: {event.text}"))
        elif isinstance(event, DeviceOpened) and not self._assignment.owns(event.device):
            self._other_vendors[event.id] = event.device.vendor
        elif not isinstance(event, Turn):
            if isinstance(event, Ready):
                self._ready, self._entries = True, event.entries
            self._emit(event)

    def _check_device(self, row: Result) -> Result:
        """A program that names no device may choose one that this slot has not reserved."""
        if (vendor := self._other_vendors.get(row.device)) is None:
            return row
        reason = f"It chose another kind of device ({vendor}): name its device in xbench.toml."
        return Result(
            run=row.run, case=row.case, backend=row.backend, status="unavailable", reason=reason
        )
