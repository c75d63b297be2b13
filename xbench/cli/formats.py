"""The `--format` and `--json` flags, and printing to standard output."""

from __future__ import annotations

import codecs
import functools
import gc
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from xbench.report.formats import render, require

if TYPE_CHECKING:
    from xbench.schema.case import Case
    from xbench.schema.report import Report

# Each replacement is one character, so that columns stay aligned.
_PLAIN = str.maketrans(
    {"×": "x", "–": "-", "−": "-", "µ": "u", "μ": "u", "·": "*", "•": "#", "…": "~"}
)


def format_options(choices: Sequence[str]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`--format` and `--json` as one parameter, `format_name`. The first choice is the default."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(
            "--format",
            "format_name",
            type=click.Choice(choices, case_sensitive=False),
            help=f"What to print.  [default: {choices[0]}]",
        )
        @click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
        @functools.wraps(function)
        def resolved(*args: Any, format_name: str | None, as_json: bool, **kwargs: Any) -> Any:
            if as_json and format_name not in (None, "json"):
                raise click.UsageError(f"--json and --format {format_name} disagree: give one.")
            chosen = "json" if as_json else format_name or choices[0]
            require(chosen)
            return function(*args, format_name=chosen, **kwargs)

        return resolved

    return decorate


def show(report: Report, format_name: str) -> None:
    if format_name == "table" and _takes_colour():
        from xbench.report import terminal

        show_text(terminal.render(report, colour=True), format_name)
    else:
        show_text(render(report, format_name), format_name)


def _takes_colour() -> bool:
    is_terminal = sys.stdout is not None and sys.stdout.isatty()
    return is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show_text(text: str, format_name: str) -> None:
    """Print a document whatever the locale. A reader that stops early, as `head` does, is fine."""
    if sys.stdout is None:  # Started with it closed.
        return
    try:
        _write(text, format_name)
    except OSError as error:
        # Or Python would try again as it exits, and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            from xbench.errors import UsageError

            raise UsageError(f"cannot write to standard output: {error.strerror}.") from None


def _write(text: str, format_name: str) -> None:
    encoding = codecs.lookup(sys.stdout.encoding or "utf-8").name
    if encoding != "utf-8" and format_name == "table":
        text = _fit_to_encoding(text, encoding)
    elif encoding != "utf-8" and format_name in ("json", "gbench"):
        text = json.dumps(json.loads(text), indent=1) + "\n"  # ASCII reads the same in any locale.
    elif encoding != "utf-8":  # The other formats are files, and those are always UTF-8.
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        text = ""
    sys.stdout.write(text)
    sys.stdout.flush()


def _fit_to_encoding(text: str, encoding: str) -> str:
    lacking = {
        code: plain for code, plain in _PLAIN.items() if not chr(code).encode(encoding, "ignore")
    }
    if not "±".encode(encoding, "ignore"):
        text = text.replace("± ", "+-")
    return text.translate(lacking).encode(encoding, "replace").decode(encoding)


def show_json(data: object) -> None:
    show_text(json.dumps(data, indent=1, allow_nan=False) + "\n", "json")


def show_table(rows: Sequence[Sequence[object]], headers: Sequence[str], *after: str) -> None:
    """A list whose first column names each row. The lines of `after` are printed as they are."""
    from xbench.report.blocks import Table
    from xbench.report.terminal import as_text

    cells = [list(map(str, row)) for row in rows]
    table = Table([(header,) for header in headers], cells, labels=1, remarks=len(headers) - 1)
    show_text(as_text([table]) + "".join(f"{line}\n" for line in ("", *after) if after), "table")


def wrapped(text: str) -> str:
    """A paragraph for the terminal. Lines after its first, such as a compiler's, stay whole."""
    from xbench.report.blocks import Notes, printable
    from xbench.report.terminal import as_text

    first, *rest = text.splitlines() or [""]
    return "\n  ".join([as_text([Notes([first])]).rstrip(), *map(printable, rest)])


def show_cases(cases: Sequence[Case], format_name: str) -> None:
    from xbench.ops.registry import find_op

    if format_name == "json":
        show_json([case.model_dump(mode="json") for case in cases])
        return
    rows = []
    for case in cases:
        changed = find_op(case.op).changed(case)
        parameters = " ".join(k if v is True else f"{k}={v}" for k, v in changed.items())
        if case.inputs_name:
            parameters = f"{parameters} inputs={case.inputs_name}".strip()
        rows.append((case.op, "×".join(map(str, case.shape)), case.dtype, parameters))
    count = f"{len(cases)} case" + "s" * (len(cases) != 1)
    show_table(rows, ["op", "shape", "dtype", "parameters"], count)


def pause_garbage_collector() -> None:
    """Until the command ends. A large report is millions of objects, with no cycles to find."""
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
