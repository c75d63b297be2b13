"""Running shares at once: a thread for each station, and all their events on the caller's."""

import queue
import threading
from collections import deque
from collections.abc import Sequence

from xbench.runner.machines.backlog import Backlog
from xbench.runner.machines.station import Share, Station
from xbench.runner.supervisor import STAND_INS, Listener
from xbench.schema.case import Case
from xbench.schema.events import (
    Building,
    Event,
    Finished,
    Lost,
    Notice,
    Opened,
    Ready,
    Refused,
    Turn,
)
from xbench.schema.result import Result, Status

_LEAVE_S = 1.0


def dispatch(shares: Sequence[Share], listener: Listener) -> None:
    """The listener gets a Finished for every case of every share, once."""
    for last in (False, True):
        _together([share for share in shares if share.last == last], listener, len(shares) > 1)


def _together(shares: Sequence[Share], listener: Listener, several: bool) -> None:
    # None says that a thread has ended.
    events: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()

    def attend(attendant: _Attendant) -> None:
        try:
            attendant.work()
        except Exception as error:
            events.put(error)
        events.put(None)

    attendants = []
    for share in shares:
        backlog = Backlog(share.plan.cases, len(share.stations))
        emit = _filling_in(share, events.put) if several else events.put
        attendants += [_Attendant(share, each, backlog, emit) for each in share.stations]
    threads = [threading.Thread(target=attend, args=(each,), daemon=True) for each in attendants]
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
        stoppers = [threading.Thread(target=each.stop, daemon=True) for each in attendants]
        for stopper in stoppers:
            stopper.start()
        for stopper in stoppers:
            stopper.join()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_LEAVE_S)
        raise


def _filling_in(share: Share, emit: Listener) -> Listener:
    """Two shares' rows for one backend and case must differ, even where neither has a device."""
    key, vacancy = share.vacancy

    def filled(event: Event) -> None:
        for result in event.results if isinstance(event, Finished) else ():
            if result.device is None:
                result.device = key
                emit(Opened(id=key, device=vacancy))
        emit(event)

    return filled


class _Attendant:
    """Keeps one station at work."""

    def __init__(self, share: Share, station: Station, backlog: Backlog, emit: Listener) -> None:
        self._share, self._station, self._backlog, self._emit = share, station, backlog, emit
        self._entries = share.plan.entries or STAND_INS
        self._held: deque[Case] = deque()
        self._ready = False
        self._foreign: dict[str | None, str] = {}
        self._earlier_loss: Lost | None = None

    def stop(self) -> None:
        self._backlog.cancel()
        self._station.stop()

    def work(self) -> None:
        while self._backlog.wait_for_work():
            try:
                end = self._station.acquire(self._backlog.has_work, self._listen) or self._run()
            finally:
                self._station.release()
            if end is not None:
                self._leave(end)
                return

    def _run(self) -> Refused | Lost | None:
        """One part of the backlog. Gives what makes the station useless from now on."""
        self._held, self._ready = deque(self._backlog.take()), False
        try:
            if not self._held:
                return None
            update = {"cases": list(self._held), "host": self._station.name}
            end = self._station.run(self._share.plan.model_copy(update=update), self._listen)
            if isinstance(end, Refused) and end.case is not None and end.case in self._held:
                self._held.remove(end.case)
                self._give_up([end.case], "unsupported", end.reason)
            elif isinstance(end, Lost) and self._ready:
                self._earlier_loss = end
                self._emit(Notice(text=f"{self._station.name}: the worker was lost."))
                if self._held and self._backlog.is_hopeless(self._held[0]):
                    reason = f"Every worker that began this case was lost. {end.reason}"
                    self._give_up([self._held.popleft()], "failed", reason)
            else:
                return end
            return None
        finally:
            self._backlog.give_back(self._held)

    def _leave(self, end: Refused | Lost) -> None:
        status: Status = end.status if isinstance(end, Lost) else "unavailable"
        reason = end.reason
        if self._earlier_loss is not None:
            status, reason = "failed", f"{self._earlier_loss.reason}\nOn the next try: {reason}"
        stranded = self._backlog.retire()
        if not stranded:  # No row will say so.
            self._emit(Notice(text=f"{self._station.name} is left out. {reason}"))
        self._give_up(stranded, status, reason)

    def _give_up(self, cases: Sequence[Case], status: Status, reason: str) -> None:
        run, reason = self._share.plan.run, f"{self._station.name}: {reason}"
        for case in cases:
            results = [
                Result(run=run, case=case, backend=entry.label, status=status, reason=reason)
                for entry in self._entries
            ]
            self._emit(Finished(results=results))

    def _listen(self, event: Event) -> None:
        if isinstance(event, Finished):
            self._held.popleft()
            self._earlier_loss = None
            self._emit(Finished(results=[self._if_ours(result) for result in event.results]))
        elif isinstance(event, Building):
            self._emit(Building(text=f"{self._station.name}: {event.text}"))
        elif isinstance(event, Opened) and not self._share.owns(event.device):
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
