"""How `xbench report` and `xbench diff` scale with the number of rows.

Targets: under 3 s for 5,000 rows, and at most ten times the time and memory for 50,000.
The rows are made up; the times and memory are those of the real command. Exits 1 on a miss.
"""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from xbench.report.formats import FORMATS
from xbench.schema.case import Case
from xbench.schema.report import Device, Report, Run
from xbench.schema.result import Check, OutputError, Result, Timing
from xbench.stats.intervals import median_interval
from xbench.stats.verdicts import speedup
from xbench.storage.reports import save

SMALL, LARGE = 5_000, 50_000
MOST_S = 3.0
BACKENDS = ("torch", "torch_compile", "cuda_native", "triton", "liger")
ROUNDS = 12


def write_report(rows: int, path: Path) -> None:
    rng = random.Random(0)
    results = []
    for tokens in range(1, rows // len(BACKENDS) + 1):
        params = {"eps": 1e-6, "residual": tokens % 2 == 0, "quant": "none"}
        case = Case(op="rmsnorm", shape=(tokens, 4096), dtype="bfloat16", params=params)
        copy_us = 1 + tokens / 250
        rounds = {
            backend: [copy_us * (2 - place / 5) * rng.gauss(1, 0.01) for _ in range(ROUNDS)]
            for place, backend in enumerate(BACKENDS)
        }
        for backend, samples_us in rounds.items():
            median_us, low_us, high_us, _ = median_interval(samples_us)
            timing = Timing(
                median_us=median_us,
                ci_low_us=low_us,
                ci_high_us=high_us,
                samples_us=samples_us,
                copy_us=copy_us,
                method="graph",
                cache="cold",
            )
            results.append(
                Result(
                    run="run",
                    case=case,
                    backend=backend,
                    device="gpu",
                    status="ok",
                    warnings=[f"Noisy: ±{rng.random():.2%}."] if rng.random() < 0.1 else [],
                    timing=timing,
                    bytes=4 * case.elements,
                    gb_per_s=4 * case.elements / median_us / 1e3,
                    ceiling_share=copy_us / median_us,
                    speedup=speedup("torch", rounds["torch"], samples_us),
                    check=Check(outputs={"y": OutputError(worst_share=0.5, bias_share=0.0)}),
                )
            )
    run = Run(xbench_version="0", created="2026-01-01T00:00:00Z", complete=True)
    device = Device(name="Made-up GPU", vendor="nvidia", host="example")
    save(Report(runs={"run": run}, devices={"gpu": device}, results=results), path)


def cost(arguments: list[str]) -> tuple[float, float]:
    """Processor seconds, which others' work on the machine disturbs least, and peak MiB."""
    command = [str(Path(sys.executable).with_name("xbench")), *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    commands = {f"report --format {name}": ["report", "--format", name, "{}"] for name in FORMATS}
    commands["diff"] = ["diff", "{}", "{}"]
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        paths = {rows: Path(folder, f"{rows}.json") for rows in (SMALL, LARGE)}
        # Elsewhere, since a child's peak memory starts from its parent's.
        with multiprocessing.Pool(1) as pool:
            pool.starmap(write_report, paths.items())
        for name, arguments in commands.items():
            small, large = ([word.format(path) for word in arguments] for path in paths.values())
            # The short run is the noisy one, so it is the middle of three, around the long one.
            before, (large_s, large_mib), *after = map(cost, (small, large, small, small))
            small_s, small_mib = sorted([before, *after])[1]
            growth = max(large_s / small_s, large_mib / small_mib)
            met = small_s < MOST_S and growth <= LARGE / SMALL
            lines.append([name, small_s, small_mib, large_s, large_mib, "met" if met else "MISSED"])
    sizes = [f"{rows:,} rows ({unit})" for rows in (SMALL, LARGE) for unit in ("s", "MiB")]
    print(tabulate(lines, ["command", *sizes, "target"], floatfmt=("", ".2f", ".0f", ".1f", ".0f")))
    return any(line[-1] != "met" for line in lines)


if __name__ == "__main__":
    sys.exit(main())
