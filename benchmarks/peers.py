"""Our GPU kernels against the best of their peers, case by case."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import Bench, by_case, command, environment, name_of
from benchmarks.groups import GROUPS, Group, check_share
from benchmarks.samples import covering_sample
from xbench.schema.case import Case
from xbench.schema.report import Report
from xbench.schema.result import Result
from xbench.toolchain.cache import cache_dir

PEERS = ("torch", "torch_compile", "liger", "quack")
NORM_PEERS = ("torch", "torch_compile", "liger", "vllm")
"""For the training and serving forms. No case may be behind one of `LIBRARIES` either."""
LIBRARIES = ("quack", "cudnn", "flashinfer", "flaggems")
OURS = ("cuda_native", "cuda_launcher", "triton")
_COMPILED_ONCE = ("torch_compile", "liger", "quack", "triton", "flaggems")
_BRIEFLY = ("--warmup", 0, "--iters", 1, "--cache", "hot")


def write_suite(path: Path, cases: Sequence[Case]) -> Path:
    sweeps = (
        f'[[sweeps]]\nop = "{case.op}"\nshapes = [{list(case.shape)}]\ndtypes = "{case.dtype}"\n'
        + "".join(f"params.{name} = {json.dumps(value)}\n" for name, value in case.params.items())
        for case in cases
    )
    path.write_text("\n".join(sweeps))
    return path


def _fill_compile_caches(bench: Bench, cases: Sequence[Case], backends: Sequence[str]) -> None:
    """Compiling is most of the work and needs no quiet device, so every core does some first."""
    jobs = min(max((os.cpu_count() or 1) - 2, 1), len(cases), 14)
    inductor = cache_dir() / "benchmarks-inductor"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(inductor)
    compiled = ",".join(name for name in backends if name in _COMPILED_ONCE)
    commands = [command("build", "native", "--target", "cuda")]
    for job in range(jobs):
        suite = write_suite(bench.scratch / f"compile-{job}.toml", cases[job::jobs])
        commands.append(command("compare", "--suite", suite, "--backends", compiled, *_BRIEFLY))
    if "flashinfer" in backends and any(case.op.endswith("norm") for case in cases):
        # Its first call builds all its norms.
        one_call = ("rmsnorm", "--shape", "1x256", "--dtype", "float16")
        commands.append(command("compare", *one_call, "--backends", "flashinfer", *_BRIEFLY))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # They tune on a shared device, so FlagGems and torch.compile must choose again on a quiet one.
    processes = []
    for job, words in enumerate(commands):
        choices = {"FLAGGEMS_DB_URL": f"sqlite:///{bench.scratch}/flaggems-{job}.db"}
        processes.append(subprocess.Popen(words, env=environment() | choices, **quiet))
    for process in processes:
        process.wait()
    for choice in inductor.rglob("*.best_config"):
        choice.unlink()


def against_peers(
    bench: Bench,
    name: str,
    cases: Sequence[Case],
    peers: Sequence[str] = PEERS,
    libraries: Sequence[str] = (),
) -> None:
    """The means are over the best of `peers`. `libraries` count only where they are ahead."""
    backends = (*peers, *libraries, *OURS)
    began = time.monotonic()
    _fill_compile_caches(bench, cases, backends)
    bench.note(f"compiling took {time.monotonic() - began:.0f} s")
    suite = write_suite(bench.scratch / f"{name}.toml", cases)
    judge(bench, bench.compare(name, "--suite", suite, "--backends", ",".join(backends)), peers)


def judge(bench: Bench, report: Report, peers: Sequence[str]) -> None:
    cases = by_case(report)
    bad = [
        row
        for row in report.results
        if row.backend in (*peers, *OURS)
        and row.status != "ok"
        and (row.status != "unsupported" or row.backend in OURS)
    ]
    bench.target(not bad, f"{len(bad)} rows of {len(cases)} cases are wrong or could not run")
    _note_failures(bench, bad)
    for library in dict.fromkeys(row.backend for row in report.results):
        if library not in (*peers, *OURS):
            rows = [own[library] for own in cases.values()]
            bench.note(f"{library} was timed on {sum(bool(row.timing) for row in rows)} cases")
            _note_failures(bench, [row for row in rows if row.status not in ("ok", "unsupported")])
    for group in GROUPS:
        if members := [own for case, own in cases.items() if group.holds(case)]:
            _check_targets(bench, group, members, peers)


def _note_failures(bench: Bench, rows: Sequence[Result]) -> None:
    distinct = {(row.backend, row.reason): row for row in rows}
    for row in list(distinct.values())[:10]:
        bench.note(f"{name_of(row.case)}, {row.backend}: {row.status}: {row.reason}")


def _check_targets(
    bench: Bench, group: Group, cases: list[dict[str, Result]], peers: Sequence[str]
) -> None:
    ratios, ceilings, behind, triton = [], [], [], []
    for rows in cases:
        times_us = {name: row.timing.median_us for name, row in rows.items() if row.timing}
        if {"triton", "torch_compile"} <= set(times_us):
            triton.append(times_us["torch_compile"] / times_us["triton"])
        ours = rows["cuda_native"].timing
        best_us = min((times_us[name] for name in peers if name in times_us), default=None)
        if ours is None or best_us is None:
            continue
        ratios.append(best_us / ours.median_us)
        if ours.copy_us:
            ceilings.append(best_us / ours.copy_us)
        least_us, best = min((us, name) for name, us in times_us.items() if name not in OURS)
        if ours.median_us - least_us > max(0.03 * least_us, 0.15):
            where = name_of(rows[best].case)
            behind.append(f"{where}: {ours.median_us:.2f} µs, {best} {least_us:.2f} µs")
    if len(ratios) < len(cases):
        bench.target(False, f"{group.name}: only {len(ratios)} of {len(cases)} cases have a ratio")
    if ratios:
        mean = statistics.geometric_mean(ratios)
        bench.target(
            mean >= group.over_best_peer,
            f"{group.name}: {mean:.2f}× the best peer, target {group.over_best_peer}×; "
            f"{min(ratios):.2f}× at worst",
        )
        bench.target(not behind, f"{group.name}: {len(behind)} of {len(ratios)} are behind a peer")
    for line in behind:
        bench.note(line)
    if ceilings:
        bench.note(f"the copy itself is {statistics.geometric_mean(ceilings):.2f}× the best peer")
    check_share(bench, group, [rows["cuda_native"] for rows in cases])
    mean = statistics.geometric_mean(triton) if triton else 0.0
    bench.target(mean >= 1, f"{group.name}: triton is {mean:.2f}× torch_compile, target 1×")


def sample_against_libraries(bench: Bench, suite: str) -> None:
    cases = covering_sample(suite)
    for case in cases:
        bench.note(name_of(case))
    against_peers(bench, suite, cases, NORM_PEERS, LIBRARIES)
