"""A run's progress, on standard error."""

import time
from contextlib import AbstractContextManager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from xbench.protocol.events import Building, CaseFinished, Event, Notice, Ready
from xbench.report.blocks import printable
from xbench.schema.case import Case

_REDRAW_S = 0.1
_LOG_EVERY_S = 10.0


class RunProgress(AbstractContextManager["RunProgress"]):
    """A bar on a terminal, and now and then a line in a log.

    It draws only between cases, as a redraw would take a core from a CPU backend's sample.
    """

    def __init__(self, cases: list[Case]) -> None:
        self._cases, self._done, self._in_order = cases, 0, True
        self._builds: set[str] = set()
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("Loading", total=len(cases))
        self._shown = time.monotonic()

    def __enter__(self) -> "RunProgress":
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Building):
            # A library's first call is announced in every case.
            is_new = event.text not in self._builds
            self._builds.add(event.text)
            self._show(event.text, always=is_new and ": step " not in event.text)
        elif isinstance(event, Notice):
            # It can quote another machine's output.
            self._console.print(printable(" ".join(event.text.split())))
        elif isinstance(event, Ready | CaseFinished):
            if isinstance(event, CaseFinished) and event.results:
                # With several workers, there is no one next case to name.
                self._in_order &= event.results[0].case == self._cases[self._done]
            self._done += isinstance(event, CaseFinished)
            if self._done < len(self._cases):
                first = isinstance(event, Ready) and self._console.is_terminal
                self._show(str(self._cases[self._done]) if self._in_order else "Running", first)

    def _show(self, text: str, always: bool) -> None:
        terminal, now = self._console.is_terminal, time.monotonic()
        if not always and now - self._shown < (_REDRAW_S if terminal else _LOG_EVERY_S):
            return
        self._shown, text = now, printable(text)
        if terminal:
            self._bar.update(self._task, description=text, completed=self._done, refresh=True)
        else:
            self._console.print(f"[{self._done}/{len(self._cases)}] {text}")
