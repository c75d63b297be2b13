"""`cpu_native` against `torch` and `torch_compile`, at the same thread count."""

import statistics
from collections.abc import Sequence

from benchmarks.bench import Bench, by_case, name_of, timing
from benchmarks.peers import write_suite
from xbench.measure import advice
from xbench.schema.case import Case

PEERS = ("torch", "torch_compile")
NORMS_SHARE = 0.7


def against_cpu_peers(
    bench: Bench, name: str, cases: Sequence[Case], has_share_target: bool = True
) -> None:
    suite = write_suite(bench.scratch / "cpu.toml", cases)
    flags = ("--backends", ",".join((*PEERS, "cpu_native")), "--device", "cpu", "--iters", 6)
    report = bench.compare(f"cpu-{name}", "--suite", suite, *flags)
    cache_bytes = max(device.cache_bytes or 0 for device in report.devices.values())

    ratios: dict[str, list[float]] = {peer: [] for peer in PEERS}
    leads, shares = [], []
    for case, rows in by_case(report).items():
        ours = rows["cpu_native"]
        for peer in PEERS:
            ratios[peer].append(timing(rows[peer]).median_us / timing(ours).median_us)
        if (ours.bytes or 0) > cache_bytes:
            leads.append((min(each[-1] for each in ratios.values()), name_of(case)))
            shares.append((ours.ceiling_share or 0, name_of(case)))
    means = {peer: statistics.geometric_mean(each) for peer, each in ratios.items()}
    faulting = sum(advice.PAGE_FAULTS in row.warnings for row in report.results)
    bench.target(
        min(means.values()) > 1 and not faulting,
        f"{name}: {', '.join(f'{mean:.2f}× {peer}' for peer, mean in means.items())} "
        f"over {len(cases)} cases; {faulting} rows take page faults",
    )
    if not leads:
        return
    bench.target(
        min(leads)[0] > 1,
        f"{name}: {min(leads)[0]:.2f}× to {max(leads)[0]:.2f}× the better peer on "
        f"{len(leads)} cases past the cache; lowest {min(leads)[1]}",
    )
    spread = f"{name}: {min(shares)[0]:.0%} to {max(shares)[0]:.0%} of the copy on those"
    if has_share_target and cases[0].op.endswith("norm"):
        short = sum(share < NORMS_SHARE for share, _ in shares)
        bench.target(
            short == 0,
            f"{spread}, target {NORMS_SHARE:.0%}; {short} short; lowest {min(shares)[1]}",
        )
    else:
        bench.note(spread)
