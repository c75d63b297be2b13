"""The recorded calls as a suite file."""

import json
from collections.abc import Sequence
from pathlib import Path

from xbench.capture.log import Calls
from xbench.errors import UsageError, warn
from xbench.ops.interface import Operation
from xbench.ops.registry import builtin_ops
from xbench.schema.case import Case

Found = list[tuple[Case, Calls]]


def cases_of(calls: Sequence[Calls]) -> Found:
    """Whatever is left out, or recorded in a plainer form, is named on standard error."""
    found: Found = []
    left_out: dict[str, int] = {}
    for each in calls:
        own = each.description
        try:
            if "left_out" in own:
                raise UsageError(own["left_out"])
            op: Operation = builtin_ops()[own["op"]]
            found.append((op.case(own["shape"], own["dtype"], own["params"]), each))
        except UsageError as error:
            why = str(error).partition(". ")[0].rstrip(".")
            left_out[why] = left_out.get(why, 0) + each.times
    for why, count in left_out.items():
        warn(f"{count} {'call is' if count == 1 else 'calls are'} left out: {why}.")
    forms = {
        f"{case.op} with {note.partition(' [')[0]}": None
        for case, each in found
        for note in each.notes
    }
    if forms:
        warn(f"these are noted in the file, but run in the op's plain form: {', '.join(forms)}.")
    return sorted(found, key=lambda pair: list(builtin_ops()).index(pair[0].op))


def suite_text(found: Found, description: str, files: dict[Case, Path]) -> str:
    """A JSON string, number or boolean is valid TOML too."""
    parts = [f"description = {json.dumps(description, ensure_ascii=False)}\n"]
    for case, calls in found:
        lines = ["[[sweeps]]", *(f"# {note}" for note in calls.notes), f'op = "{case.op}"']
        lines += [f"shapes = [{list(case.shape)}]"] * bool(calls.description["shape"])
        params = ", ".join(f"{k} = {json.dumps(v)}" for k, v in calls.description["params"].items())
        lines += [f'dtypes = "{case.dtype}"', f"params = {{ {params} }}", f"count = {calls.times}"]
        if case in files:
            lines.append(f"inputs = {json.dumps(str(files[case]), ensure_ascii=False)}")
        parts.append("\n".join(lines) + "\n")
    return "\n".join(parts)
