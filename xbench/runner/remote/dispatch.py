"""The cases of a share that are still to run, as its stations' threads take and return them."""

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
from xbench.runner.remote.assignments import Assignment, WorkerSlot
from xbench.runner.supervisor import PLACEHOLDER_ENTRIES, WorkerStopped
from xbench.schema.case import Case
from xbench.schema.result import Result, Status

_MOST_DISCONNECTS = 3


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
        """False once none can come, as no station holds a case that it might yet return."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._busy or self._cancelled)
            return self.has_work()

    def take(self) -> list[Case]:
        """An idle station's part. Sweeps run from small to large, so each gets every nth case.

        Parts are large because a worker takes seconds to start. `give_back` must follow.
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
        """Counts a station lost during it. One that takes machines down must not have them all."""
        with self._changed:
            self._disconnects[case] += 1
            return self._disconnects[case] >= _MOST_DISCONNECTS

    def retire(self) -> list[Case]:
        """A station leaves for good. The last to leave gets the cases that nobody will run."""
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


_LEAVE_S = 1.0


def dispatch(assignments: Sequence[Assignment], listener: Listener) -> None:
    """The listener gets a CaseFinished for every case of every share, once."""
    for last in (False, True):
        _together(
            [assignment for assignment in assignments if assignment.last == last],
            listener,
            len(assignments) > 1,
        )


def _together(assignments: Sequence[Assignment], listener: Listener, several: bool) -> None:
    # None says that a thread has ended.
    events: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()

    def attend(slot_runner: _SlotRunner) -> None:
        try:
            slot_runner.work()
        except Exception as error:
            events.put(error)
        events.put(None)

    slot_runners = []
    for assignment in assignments:
        cases_left = CaseQueue(assignment.plan.cases, len(assignment.slots))
        emit = _filling_in(assignment, events.put) if several else events.put
        slot_runners += [
            _SlotRunner(assignment, each, cases_left, emit) for each in assignment.slots
        ]
    threads = [threading.Thread(target=attend, args=(each,), daemon=True) for each in slot_runners]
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
        stoppers = [threading.Thread(target=each.stop, daemon=True) for each in slot_runners]
        for stopper in stoppers:
            stopper.start()
        for stopper in stoppers:
            stopper.join()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_LEAVE_S)
        raise


def _filling_in(assignment: Assignment, emit: Listener) -> Listener:
    """Two shares' rows for one backend and case must differ, even where neither has a device."""
    key, placeholder_device = assignment.placeholder_device

    def filled(event: Event) -> None:
        for result in event.results if isinstance(event, CaseFinished) else ():
            if result.device is None:
                result.device = key
                emit(DeviceOpened(id=key, device=placeholder_device))
        emit(event)

    return filled


class _SlotRunner:
    """Keeps one station at work."""

    def __init__(
        self, assignment: Assignment, slot: WorkerSlot, cases_left: CaseQueue, emit: Listener
    ) -> None:
        self._assignment, self._slot, self._cases_left, self._emit = (
            assignment,
            slot,
            cases_left,
            emit,
        )
        self._entries = assignment.plan.entries or PLACEHOLDER_ENTRIES
        self._held: deque[Case] = deque()
        self._ready = False
        self._foreign: dict[str | None, str] = {}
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
                self._leave(end)
                return

    def _run(self) -> Refused | Unreachable | None:
        """One part of the backlog. Gives what makes the station useless from now on."""
        self._held, self._ready = deque(self._cases_left.take()), False
        try:
            if not self._held:
                return None
            update = {"cases": list(self._held), "host": self._slot.name}
            end = self._slot.run(self._assignment.plan.model_copy(update=update), self._listen)
            if isinstance(end, Refused) and end.fatal:
                raise WorkerStopped(end)
            if isinstance(end, Refused) and end.case is not None and end.case in self._held:
                self._held.remove(end.case)
                self._give_up([end.case], "unsupported", end.reason)
            elif isinstance(end, Unreachable) and self._ready:
                self._earlier_disconnect = end
                self._emit(Notice(text=f"{self._slot.name}: the worker was lost."))
                if self._held and self._cases_left.count_disconnect(self._held[0]):
                    reason = f"Every worker that began this case was lost. {end.reason}"
                    self._give_up([self._held.popleft()], "failed", reason)
            else:
                return end
            return None
        finally:
            self._cases_left.give_back(self._held)

    def _leave(self, end: Refused | Unreachable) -> None:
        status: Status = end.status if isinstance(end, Unreachable) else "unavailable"
        reason = end.reason
        if self._earlier_disconnect is not None:
            status, reason = (
                "failed",
                f"{self._earlier_disconnect.reason}\nOn the next try: {reason}",
            )
        never_run = self._cases_left.retire()
        if not never_run:  # No row will say so.
            self._emit(Notice(text=f"{self._slot.name} is left out. {reason}"))
        self._give_up(never_run, status, reason)

    def _give_up(self, cases: Sequence[Case], status: Status, reason: str) -> None:
        run, reason = self._assignment.plan.run, f"{self._slot.name}: {reason}"
        for case in cases:
            results = [
                Result(run=run, case=case, backend=entry.label, status=status, reason=reason)
                for entry in self._entries
            ]
            self._emit(CaseFinished(results=results))

    def _listen(self, event: Event) -> None:
        if isinstance(event, CaseFinished):
            self._held.popleft()
            self._earlier_disconnect = None
            results = [self._if_ours(result) for result in event.results]
            self._emit(event.model_copy(update={"results": results}))
        elif isinstance(event, Building):
            self._emit(Building(text=f"{self._slot.name}: {event.text}"))
        elif isinstance(event, DeviceOpened) and not self._assignment.owns(event.device):
            self._foreign[event.id] = event.device.vendor
        elif not isinstance(event, Turn):
            if isinstance(event, Ready):
                self._ready, self._entries = True, event.entries
            self._emit(event)

    def _if_ours(self, row: Result) -> Result:
        """A program that names no device may choose one that this station does not hold."""
        if (vendor := self._foreign.get(row.device)) is None:
            return row
        reason = f"It chose another kind of device ({vendor}): name its device in xbench.toml."
        return Result(
            run=row.run, case=row.case, backend=row.backend, status="unavailable", reason=reason
        )
