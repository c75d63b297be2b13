"""PyTorch gets a verdict on KernelBench's levels 1 and 2, and its result times 1.05 is caught."""

from benchmarks.bench import Bench, by_case
from benchmarks.kernelbench import QUICK, sample_of, size_flags
from xbench.schema.result import Result

OFF_BY_5_PERCENT = """

class ModelNew(Model):
    def forward(self, *inputs):
        output = super().forward(*inputs)
        return (output * 1.05).to(output.dtype) if output.is_floating_point() else output + 1
"""


def _widening(row: Result) -> float:
    errors = row.check.outputs.values() if row.check else ()
    return max((each.widened or 1.0 for each in errors), default=1.0)


def _can_tell(row: Result) -> bool:
    return not any("cannot tell right from wrong" in text for text in row.warnings)


def measure(bench: Bench) -> None:
    if (checkout := bench.checkout("kernelbench")) is None:
        return
    problems = sample_of(bench, checkout, bench.options.get("sample"))
    (solutions := bench.scratch / "off-by-5-percent").mkdir()
    for file in problems.iterdir():
        (solutions / file.name).write_text(file.read_text() + OFF_BY_5_PERCENT)
    flags = ("--backends", f"torch,off={solutions}", *QUICK, *size_flags(bench))
    cases = by_case(bench.compare("kernelbench", problems, "--dtype", "fp32,bf16", *flags))
    for dtype in ("float32", "bfloat16"):
        rows = [each for case, each in cases.items() if case.dtype == dtype]
        right = [each for each in rows if each["torch"].status == "ok"]
        text = f"{dtype}: torch is ok on {len(right)} of {len(rows)}"
        bench.target(len(right) >= 0.95 * len(rows), text)
        for row in (each["torch"] for each in rows if each not in right):
            bench.note(f"{row.case.op}: {row.status}: {row.reason}")
        factors = {each["torch"].case.op: _widening(each["torch"]) for each in right}
        widened = [f"{name} ({factor:.3g}x)" for name, factor in factors.items() if factor > 1]
        text = f"{dtype}: {len(widened)} need a wider bound: {' '.join(widened)}"
        bench.target(len(widened) <= 0.05 * len(rows), text)
        telling = [each["off"] for each in right if _can_tell(each["torch"])]
        missed = [row.case.op for row in telling if row.status != "wrong"]
        text = f"{dtype}: 5% off is caught on {len(telling) - len(missed)} of {len(telling)}"
        bench.target(not missed, f"{text} that can tell. {' '.join(missed)}")
