"""`cpu_native` against `torch` and `torch_compile`, on the first, middle and last of each suite."""

import statistics

from benchmarks.bench import Bench, by_case, name_of, timing
from benchmarks.peers import write_suite
from xbench.measure import advice
from xbench.suites.suite import find_suites

PEERS = ("torch", "torch_compile")
# The widest plain and residual layernorms, which are that suite's only cases past a CPU's cache.
WIDEST = (256, 65536)


def measure(bench: Bench) -> None:
    for suite in find_suites("all"):
        cases = suite.cases
        sample = [cases[0], cases[len(cases) // 2], cases[-1]]
        sample += [case for case in cases if case.shape == WIDEST and case.dtype == "bfloat16"]
        path = write_suite(bench.scratch / "cpu.toml", list(dict.fromkeys(sample)))
        flags = ("--backends", ",".join((*PEERS, "cpu_native")), "--device", "cpu", "--iters", 6)
        report = bench.compare(f"cpu-{suite.name}", "--suite", path, *flags)
        cache_bytes = max(device.cache_bytes or 0 for device in report.devices.values())

        ratios: dict[str, list[float]] = {peer: [] for peer in PEERS}
        for case, rows in by_case(report).items():
            ours = rows["cpu_native"]
            for peer in PEERS:
                ratios[peer].append(timing(rows[peer]).median_us / timing(ours).median_us)
            if (ours.bytes or 0) > cache_bytes:
                ahead, share = min(each[-1] for each in ratios.values()), ours.ceiling_share or 0
                bench.target(
                    ahead > 1 and (share >= 0.7 or not case.op.endswith("norm")),
                    f"{name_of(case)}: {ahead:.2f}× the better peer, {share:.0%} of the copy",
                )
        means = {peer: statistics.geometric_mean(each) for peer, each in ratios.items()}
        faulting = sum(advice.PAGE_FAULTS in row.warnings for row in report.results)
        bench.target(
            min(means.values()) > 1 and not faulting,
            f"{suite.name}: {', '.join(f'{mean:.2f}× {peer}' for peer, mean in means.items())}; "
            f"{faulting} rows take page faults",
        )
