"""The groups of cases that have a speed target."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.bench import Bench, name_of
from xbench.schema.case import Case
from xbench.schema.result import Result

LARGE_BYTES = 32e6


@dataclass(frozen=True)
class Group:
    name: str
    op: str
    over_best_peer: float
    share_of_copy: float
    axis: int | None = None

    def holds(self, case: Case) -> bool:
        return case.op == self.op and self.axis in (None, case.params.get("axis"))


GROUPS = (
    Group("rmsnorm", "rmsnorm", 1.02, 0.95),
    Group("layernorm", "layernorm", 1.4, 0.85),
    Group("softmax, axis 1", "softmax", 1.05, 0.95, axis=1),
    Group("softmax, axis 0", "softmax", 2.0, 0.60, axis=0),
    Group("softmax_dropout", "softmax_dropout", 1.8, 0.85),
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
