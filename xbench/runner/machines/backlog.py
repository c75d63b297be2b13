"""The cases of a share that are still to run, as its stations' threads take and return them."""

import threading
from collections import Counter
from collections.abc import Sequence

from xbench.schema.case import Case

_MOST_LOSSES = 3


class Backlog:
    def __init__(self, cases: Sequence[Case], stations: int) -> None:
        self._waiting = list(cases)
        self._stations, self._busy = stations, 0
        self._losses: Counter[Case] = Counter()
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
            idle = self._stations - self._busy
            self._busy += 1
            taken = self._waiting[::idle]
            del self._waiting[::idle]
            return taken

    def give_back(self, unfinished: Sequence[Case]) -> None:
        with self._changed:
            self._waiting[:0] = unfinished
            self._busy -= 1
            self._changed.notify_all()

    def is_hopeless(self, case: Case) -> bool:
        """Counts a station lost during it. One that takes machines down must not have them all."""
        with self._changed:
            self._losses[case] += 1
            return self._losses[case] >= _MOST_LOSSES

    def retire(self) -> list[Case]:
        """A station leaves for good. The last to leave gets the cases that nobody will run."""
        with self._changed:
            self._stations -= 1
            if self._stations:
                return []
            stranded, self._waiting = self._waiting, []
            return stranded

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()
