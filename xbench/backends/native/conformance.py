"""Where a demo departs from the contract in ways that a checked case does not show."""

from collections.abc import Iterator, Sequence

from xbench.backends.base import Context
from xbench.backends.native.client import Client, run_once
from xbench.backends.native.contract import Answer, Description, last_object
from xbench.dtypes import DTYPES
from xbench.errors import Failed, Unsupported, Wrong
from xbench.processes import Program, TimeBudget, ending

_BARE_ITERS = 20
_PROBE_S = 20.0
_NO_SUCH_OP = ("--op", "no_such_op")


def violations(program: Program, description: Description, context: Context) -> list[str]:
    timeout_s = min(context.settings.timeout / 8, _PROBE_S)
    found = []
    try:
        for violation in _probes(program, description, context, timeout_s):
            found.append(violation)
    except Failed as failure:
        found.append(f"a probe of the contract ended early: {failure}")
    return [f"It departs from the demo contract: {text.rstrip('.')}." for text in found]


def _probes(
    program: Program, description: Description, context: Context, timeout_s: float
) -> Iterator[str]:
    def answers(flags: Sequence[str], iters: int, how: str) -> Iterator[str]:
        try:
            count = len(run_once(program, flags, Answer, TimeBudget(timeout_s)).samples_us)
        except (Failed, Unsupported, Wrong) as error:
            yield f"{how}, it should time data of its own, but: {error}"
        else:
            if count != iters and not description.emulated:
                yield f"{how}, samples_us has {count} figures, not {iters}"

    def refuses(flags: Sequence[str], how: str) -> Iterator[str]:
        ended = program.run(flags, TimeBudget(timeout_s))
        has_error = "error" in (last_object(ended.output) or {})
        if ended.status <= 0 or not has_error:
            line = "an" if has_error else "no"
            yield (
                f'given {how}, it should print {{"error": "…"}} and exit non-zero, but it printed '
                f"{line} error line and {ending(ended.status)}"
            )

    if unknown := [dtype for dtype in description.dtypes if dtype not in DTYPES]:
        yield f"--describe lists the dtype {unknown[0]!r}, which is none of {', '.join(DTYPES)}"
    if not description.ops or not description.dtypes:
        yield "--describe lists no ops or no dtypes"
        return
    if "rmsnorm" in description.ops and "float32" in description.dtypes:
        yield from answers([], _BARE_ITERS, "run bare")
    own = ["--op", description.ops[0], "--dtype", description.dtypes[0]]
    yield from answers([*own, "--warmup", "2", "--iters", "3"], 3, "with --warmup 2 --iters 3")
    yield from refuses(_NO_SUCH_OP, "an op that it lacks")
    missing = str(context.scratch[-1] / "no such folder")
    yield from refuses([*own, "--inputs", missing], "--inputs that do not exist")
    with Client(program, description, timeout_s) as client:
        if client.serves and not client.survives(_NO_SUCH_OP, [*own, "--iters", "1"]):
            yield "under --serve, a line that fails should not end it"
