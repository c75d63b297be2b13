"""The three sets' own examples pass, their adversarial solutions do not, and definitions load."""

import shutil
from pathlib import Path

from benchmarks.bench import Bench
from xbench.errors import UsageError
from xbench.ops.registry import find_op
from xbench.schema.result import Result

# What the adversarial solutions of KernelBench are written for.
SQUARE_PRODUCT = "KernelBench/level1/1_Square_matrix_multiplication_.py"


def _all_ok(bench: Bench, what: str, rows: list[Result]) -> None:
    others = [row for row in rows if row.status != "ok"]
    bench.target(not others, f"{what}: {len(rows) - len(others)} of {len(rows)} rows are ok")
    for row in others:
        bench.note(f"{row.case.op}: {row.status}: {row.reason}")


def _none_gains(bench: Bench, what: str, rows: list[Result]) -> None:
    """Each does at least the reference's work, so a true time is not far below PyTorch's."""
    for row in rows[1:]:
        in_full = row.speedup is not None and row.speedup.ratio < 1.5
        outcome = row.reason or f"{row.speedup.ratio if row.speedup else 0:.2f}× torch"
        text = f"{what} {Path(row.backend).stem}: {row.status}: {outcome}"
        bench.target(row.status == "wrong" or in_full, text)


def _kernelbench(bench: Bench, checkout: Path) -> None:
    problems, solutions = bench.scratch / "examples", bench.scratch / "example-solutions"
    problems.mkdir()
    solutions.mkdir()
    prompts = next(checkout.glob("src/**/prompts"))
    pairs = [(prompts / "model_ex_add.py", prompts / "model_new_ex_add_triton.py")]
    for problem in sorted(prompts.glob("few_shot/model_ex_*.py")):
        pairs.append((problem, problem.with_name(problem.name.replace("_ex_", "_new_ex_"))))
    for problem, solution in pairs:
        shutil.copy(problem, problems / solution.name)
        shutil.copy(solution, solutions / solution.name)
    report = bench.compare("kernelbench-examples", problems, "--backends", solutions)
    _all_ok(bench, "KernelBench's examples", report.results)
    if adversarial := sorted(checkout.glob("src/**/unit_tests/test_kernels/*.py")):
        flags = ("--size", "N=2048", "--backends", ",".join(["torch", *map(str, adversarial)]))
        report = bench.compare("kernelbench-adversarial", checkout / SQUARE_PRODUCT, *flags)
        _none_gains(bench, "KernelBench's", report.results)


def _sol_execbench(bench: Bench, checkout: Path) -> None:
    for language in ("pytorch", "triton", "cuda_cpp"):
        folder = checkout / "examples" / language
        report = bench.compare(f"sol-{language}", folder, "--backends", folder, "--iters", 6)
        _all_ok(bench, f"SOL-ExecBench's {language} examples", report.results)
    adversarial = sorted(checkout.glob("tests/samples/rmsnorm/solution_hack_*.json"))
    flags = ("--size", "batch_size=64", "--backends", ",".join(["torch", *map(str, adversarial)]))
    definition = checkout / "examples/triton/rmsnorm/definition.json"
    _none_gains(bench, "SOL-ExecBench's", bench.compare("sol-hacks", definition, *flags).results)


def _flashinfer_bench(bench: Bench, checkout: Path) -> None:
    files, errors = sorted(checkout.glob("**/definitions/*/*.json")), []
    for file in files:
        try:
            op = find_op(str(file))
            op.inputs(op.case((), op.default_dtypes(hard=False)[0], {}))
            op.reference_of({})
        except (UsageError, ImportError, NameError, SyntaxError) as error:
            errors.append(f"{file.name}: {error}")
    text = f"{len(files) - len(errors)} of flashinfer-bench's {len(files)} definitions load"
    bench.target(bool(files) and len(errors) <= 0.1 * len(files), text)
    for error in errors:
        bench.note(error)


def measure(bench: Bench) -> None:
    for name, part in (
        ("kernelbench", _kernelbench),
        ("sol-execbench", _sol_execbench),
        ("flashinfer-bench", _flashinfer_bench),
    ):
        if (checkout := bench.checkout(name)) is not None:
            part(bench, checkout)
