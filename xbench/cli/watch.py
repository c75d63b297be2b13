"""`--watch`: the same run again whenever one of its files is saved."""

import json
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import click
import watchfiles

from xbench.cli.formats import show_text
from xbench.errors import UsageError
from xbench.protocol.plan import Plan
from xbench.report.history import History
from xbench.report.terminal import as_text
from xbench.runner.kept_worker import KeptWorker
from xbench.runner.planning import expanded, parse_entry
from xbench.runner.remote.placement import Placement
from xbench.runner.run import Progress, Runner
from xbench.runner.user_files import files_of, programs_of
from xbench.schema.report import Report
from xbench.snapshot import LOG_VARIABLE
from xbench.toolchain.cache import file_digest

# An editor may write a file in several steps.
_QUIET_MS, _LONGEST_MS = 30, 300
_START_MS = 100
# Ending a run costs the next one a new worker, so a short run is left to finish.
_STALE_CHECK_S = 3.0
State = dict[Path, str]


class _Stale(KeyboardInterrupt):
    """It ends a run as Ctrl-C does."""


def keep_running(
    make_plan: Callable[[], tuple[Plan, Placement]],
    items: Sequence[str],
    named: Sequence[Path],
    output: Path | None,
    progress: Progress,
    show: Callable[[Report], None],
    as_table: bool,
) -> NoReturn:
    """Until Ctrl-C. `items` are the backends as typed, and `named` any other files to watch."""
    history, (plan, _) = History(), make_plan()
    seen: set[Path] = set()
    imported: State = {}

    def state() -> State:
        """What a pattern matches and what a file imports may change too."""
        entries = list(plan.entries)
        for item in items:
            with suppress(UsageError):
                entries += expanded(parse_entry(item, {}))
        files = {*files_of(plan.model_copy(update={"entries": entries})), *programs_of(plan)}
        files |= {path.absolute() for path in (*named, *imported)}
        return {path: digest for path in files if (digest := file_digest(path))}

    # A hang in an import must not hold up the next save for longer than --timeout.
    with KeptWorker(loading_s=0) as worker, tempfile.NamedTemporaryFile("r") as log:
        os.environ[LOG_VARIABLE] = log.name
        while True:
            # Before the run reads the files, so that a save during it is not missed.
            before = state()
            try:
                plan, placement = make_plan()
                with _until_saved(before):
                    report = Runner(plan, placement, output).run(progress, worker.run)
                show(report)
                if changes := as_text(history.add(report)).strip():
                    show_text(f"\n{changes}\n", "table") if as_table else click.echo(
                        changes, err=True
                    )
            except UsageError as error:
                click.echo(f"Error: {error}", err=True)
            except _Stale:
                click.echo("A file was saved, so the run starts again.", err=True)
                continue
            read = {Path(file): digest for file, digest in map(json.loads, log)}
            read = {path: digest for path, digest in read.items() if path.exists()}
            imported |= read
            before |= read
            seen |= before.keys()
            count = f"{len(seen)} file{'s' * (len(seen) != 1)}"
            click.echo(f"\nWatching {count}. Press Ctrl-C to stop.\n", err=True)
            _wait_for_change(before, state, seen)


@contextmanager
def _until_saved(before: State) -> Iterator[None]:
    """Raises _Stale in the block, so that a kernel's fix need not wait for its hang to time out."""
    stamps = {path: _stamp(path) for path in before}

    def look(*_: object) -> None:
        # Reading every file, a large --inputs included, would disturb the timing.
        touched = (path for path in before if _stamp(path) != stamps[path])
        if any(file_digest(path) != before[path] for path in touched):
            raise _Stale
        signal.setitimer(signal.ITIMER_REAL, _STALE_CHECK_S)

    previous = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _STALE_CHECK_S)
    try:
        yield
    finally:
        # First, or an alarm that is already due would set the timer again.
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _wait_for_change(before: State, state: Callable[[], State], seen: set[Path]) -> None:
    """Folders are watched, as many editors save by renaming a new file over the old.

    `seen` has the files of all runs so far. They are polled too, as a folder that was removed and
    made again, as by git stash, gives no more events.
    """
    folders = {Path.cwd(), *(each.parent for path in seen for each in (path, path.resolve()))}
    stamps = None
    for changed in _events(folders):
        earlier, stamps = stamps, list(map(_stamp, seen))
        if (changed or stamps != earlier or not seen) and state() != before:
            return


def _events(folders: set[Path]) -> Iterator[bool]:
    """Whether anything in the folders has changed, at least every `_START_MS`."""
    while True:
        # A folder can be removed after it was found, and before it is watched.
        with suppress(FileNotFoundError):
            events = watchfiles.watch(
                *filter(Path.is_dir, folders),
                watch_filter=None,
                recursive=False,
                step=_QUIET_MS,
                debounce=_LONGEST_MS,
                rust_timeout=_START_MS,
                yield_on_timeout=True,
            )
            yield from map(bool, events)


def _stamp(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ctime_ns
    return None
