"""Finding the violations of the demo contract that checking a case does not reveal."""

from collections.abc import Iterator, Sequence

from xbench.backends.base import Context
from xbench.backends.native.client import Client
from xbench.backends.native.contract import Answer, Description, last_object, read_line
from xbench.dtypes import DTYPES
from xbench.errors import Failed, Unsupported, Wrong
from xbench.processes import Program, TimeBudget, describe_exit

_DEFAULT_ITERS = 20
_PROBE_TIMEOUT_S = 20.0
_NO_SUCH_OP = ("--op", "no_such_op")


def violations(program: Program, description: Description, context: Context) -> list[str]:
    timeout_s = min(context.settings.timeout / 8, _PROBE_TIMEOUT_S)
    found = []
    try:
        for violation in _probes(program, description, context, timeout_s):
            found.append(violation)
    except Failed as failure:
        found.append(f"a probe of the contract ended early: {failure}")
    return [f"It violates the demo contract: {text.rstrip('.')}." for text in found]


def _probes(
    program: Program, description: Description, context: Context, timeout_s: float
) -> Iterator[str]:
    def expect_times(flags: Sequence[str], iters: int, how: str) -> Iterator[str]:
        try:
            count = len(read_line(program.run(flags, TimeBudget(timeout_s)), Answer).samples_us)
        except (Failed, Unsupported, Wrong) as error:
            yield f"{how}, it should time data of its own, but: {error}"
        else:
            if count != iters and not description.emulated:
                yield f"{how}, samples_us has {count} figures, not {iters}"

    def expect_error(flags: Sequence[str], how: str) -> Iterator[str]:
        run = program.run(flags, TimeBudget(timeout_s))
        has_error = "error" in (last_object(run.output) or {})
        if run.status <= 0 or not has_error:
            line = "an" if has_error else "no"
            yield (
                f'given {how}, it should print {{"error": "…"}} and exit non-zero, but it printed '
                f"{line} error line and {describe_exit(run.status)}"
            )

    if unknown := [dtype for dtype in description.dtypes if dtype not in DTYPES]:
        yield f"--describe lists the dtype {unknown[0]!r}, which is none of {', '.join(DTYPES)}"
    if not description.ops or not description.dtypes:
        yield "--describe lists no ops or no dtypes"
        return
    if "rmsnorm" in description.ops and "float32" in description.dtypes:
        yield from expect_times([], _DEFAULT_ITERS, "run bare")
    case = ["--op", description.ops[0], "--dtype", description.dtypes[0]]
    yield from expect_times(
        [*case, "--warmup", "2", "--iters", "3"], 3, "with --warmup 2 --iters 3"
    )
    yield from expect_error(_NO_SUCH_OP, "an op that it lacks")
    missing = str(context.scratch[-1] / "no such folder")
    yield from expect_error([*case, "--inputs", missing], "--inputs that do not exist")
    with Client(program, description, timeout_s) as client:
        if client.serves and not client.survives(_NO_SUCH_OP, [*case, "--iters", "1"]):
            yield "under --serve, a line that fails should not end it"
