"""Printing lists that are not reports."""

import json
from collections.abc import Sequence

from tabulate import tabulate

from xbench.cli.formats import show_text
from xbench.ops.registry import find_op
from xbench.schema.case import Case


def show_json(data: object) -> None:
    show_text(json.dumps(data, indent=1, allow_nan=False) + "\n", "json")


def show_table(rows: Sequence[Sequence[object]], headers: Sequence[str], *after: str) -> None:
    lines = [tabulate(rows, headers, disable_numparse=True), *([""] if after else []), *after]
    show_text("\n".join(lines) + "\n", "table")


def show_cases(cases: Sequence[Case], format_name: str) -> None:
    if format_name == "json":
        show_json([case.model_dump(mode="json") for case in cases])
        return
    rows = [
        (
            case.op,
            "×".join(map(str, case.shape)),
            case.dtype,
            " ".join(
                k if v is True else f"{k}={v}" for k, v in find_op(case.op).changed(case).items()
            ),
        )
        for case in cases
    ]
    count = f"{len(cases)} case" + "s" * (len(cases) != 1)
    show_table(rows, ["op", "shape", "dtype", "parameters"], count)
