"""Our GPU kernels against the best of their peers, case by case."""

import json
import os
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import Bench, by_case, command, environment, name_of, timing
from benchmarks.groups import GROUPS, Group, check_share
from xbench.schema.case import Case
from xbench.schema.result import Result
from xbench.toolchain.cache import cache_dir

PEERS = ("torch", "torch_compile", "liger", "quack")
OURS = ("cuda_native", "cuda_launcher", "triton")
_COMPILED_ONCE = "torch_compile,liger,triton"
_BRIEFLY = ("--warmup", 0, "--iters", 1, "--cache", "hot")


def write_suite(path: Path, cases: Sequence[Case]) -> Path:
    sweeps = (
        f'[[sweeps]]\nop = "{case.op}"\nshapes = [{list(case.shape)}]\ndtypes = "{case.dtype}"\n'
        + "".join(f"params.{name} = {json.dumps(value)}\n" for name, value in case.params.items())
        for case in cases
    )
    path.write_text("\n".join(sweeps))
    return path


def _fill_compile_caches(bench: Bench, cases: Sequence[Case]) -> None:
    """Compiling is most of the work and needs no quiet device, so every core does some first."""
    jobs = min(max((os.cpu_count() or 1) - 2, 1), len(cases), 14)
    inductor = cache_dir() / "benchmarks-inductor"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(inductor)
    processes = []
    for job in range(jobs):
        suite = write_suite(bench.scratch / f"compile-{job}.toml", cases[job::jobs])
        words = command("compare", "--suite", suite, "--backends", _COMPILED_ONCE, *_BRIEFLY)
        processes.append(
            subprocess.Popen(
                words, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        )
    for process in processes:
        process.wait()
    # They tuned on a shared device, so torch.compile must choose again on a quiet one.
    for choice in inductor.rglob("*.best_config"):
        choice.unlink()


def against_peers(bench: Bench, name: str, cases: Sequence[Case]) -> None:
    _fill_compile_caches(bench, cases)
    suite = write_suite(bench.scratch / f"{name}.toml", cases)
    report = bench.compare(name, "--suite", suite, "--backends", ",".join((*PEERS, *OURS)))
    bad = [row for row in report.results if row.status not in ("ok", "unsupported")]
    bench.target(not bad, f"{len(bad)} rows of {len(cases)} cases are wrong or could not run")
    for row in bad[:10]:
        bench.note(f"{name_of(row.case)}, {row.backend}: {row.status}: {row.reason}")
    for group in GROUPS:
        if rows := [own for case, own in by_case(report).items() if group.holds(case)]:
            _check_targets(bench, group, rows)


def _check_targets(bench: Bench, group: Group, cases: list[dict[str, Result]]) -> None:
    ratios, ceilings, behind, triton = [], [], [], []
    for rows in cases:
        times_us = {name: row.timing.median_us for name, row in rows.items() if row.timing}
        ours_us = timing(rows["cuda_native"]).median_us
        best_us, best = min((times_us[name], name) for name in PEERS if name in times_us)
        ratios.append(best_us / ours_us)
        if copy_us := timing(rows["cuda_native"]).copy_us:
            ceilings.append(best_us / copy_us)
        if ours_us - best_us > max(0.03 * best_us, 0.15):
            where = name_of(rows[best].case)
            behind.append(f"{where}: {ours_us:.2f} µs, {best} {best_us:.2f} µs")
        if {"triton", "torch_compile"} <= set(times_us):
            triton.append(times_us["torch_compile"] / times_us["triton"])
    mean = statistics.geometric_mean(ratios)
    bench.target(
        mean >= group.over_best_peer,
        f"{group.name}: {mean:.2f}× the best peer, target {group.over_best_peer}×; "
        f"{min(ratios):.2f}× at worst",
    )
    if ceilings:
        bench.note(f"the copy itself is {statistics.geometric_mean(ceilings):.2f}× the best peer")
    bench.target(not behind, f"{group.name}: {len(behind)} of {len(cases)} are behind a peer")
    for line in behind:
        bench.note(line)
    check_share(bench, group, [rows["cuda_native"] for rows in cases])
    mean = statistics.geometric_mean(triton) if triton else 0.0
    bench.target(mean >= 1, f"{group.name}: triton is {mean:.2f}× torch_compile, target 1×")
