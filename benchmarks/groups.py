"""The groups of cases that have a speed target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.bench import Bench, name_of
from xbench.schema.case import Case
from xbench.schema.result import Result

LARGE_BYTES = 32e6


@dataclass(frozen=True)
class Group:
    name: str
    holds: Callable[[Case], bool]
    over_best_peer: float
    share_of_copy: float


def _of(op: str, axis: int | None = None) -> Callable[[Case], bool]:
    return lambda case: (
        case.op == op and axis in (None, case.params.get("axis")) and not _is_serving(case)
    )


def _is_fp8(case: Case) -> bool:
    return case.params.get("quant_dtype") == "fp8"


def _is_serving(case: Case) -> bool:
    params = case.params
    is_wide = params.get("weight_dtype") == "float32"
    forms = _is_fp8(case), is_wide, params.get("weight_offset"), params.get("row_stride")
    return case.op.endswith("norm") and any(forms)


GROUPS = (
    Group("rmsnorm", _of("rmsnorm"), 1.02, 0.95),
    Group("layernorm", _of("layernorm"), 1.4, 0.85),
    Group("softmax, axis 1", _of("softmax", axis=1), 1.05, 0.95),
    Group("softmax, axis 0", _of("softmax", axis=0), 2.0, 0.60),
    Group("softmax_dropout", _of("softmax_dropout"), 1.8, 0.85),
    Group("the norms' backward", lambda case: case.op.endswith("norm_backward"), 1.35, 0.85),
    Group("the fp8 forms", _is_fp8, 1.25, 0.92),
    Group(
        "1 + weight, float32 weights, strided rows",
        lambda case: _is_serving(case) and not _is_fp8(case),
        1.0,
        0.95,
    ),
)


def check_share(bench: Bench, group: Group, rows: Sequence[Result]) -> None:
    large = [row for row in rows if (row.bytes or 0) >= LARGE_BYTES]
    if not large:
        return
    shares = sorted((row.ceiling_share or 0.0, name_of(row.case)) for row in large)
    short = sum(share < group.share_of_copy for share, _ in shares)
    bench.target(
        short == 0,
        f"{group.name}: {shares[0][0]:.0%} to {shares[-1][0]:.0%} of the copy from 32 MB on, "
        f"target {group.share_of_copy:.0%}; {short} of {len(large)} short; lowest {shares[0][1]}",
    )
