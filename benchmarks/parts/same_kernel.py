"""One kernel run two ways: the same time as a subprocess or in process, allocating or not."""

import torch

import xbench
from benchmarks.bench import ROOT, Bench, by_case, timing
from xbench.schema.report import Report


def allocates(x: torch.Tensor) -> torch.Tensor:
    return torch._softmax(x, -1, False)


def is_handed_a_buffer(x: torch.Tensor, y: torch.Tensor) -> None:
    torch._softmax(x, -1, False, out=y)


def agree(bench: Bench, report: Report) -> None:
    for case, rows in by_case(report).items():
        (first, a), (second, b) = ((name, timing(row).median_us) for name, row in rows.items())
        bench.target(
            abs(a - b) <= max(0.2, 0.03 * min(a, b)),
            f"{case}: {first} {a:.2f} µs, {second} {b:.2f} µs",
        )


def measure(bench: Bench) -> None:
    backends = "cuda_native,cuda_launcher"
    agree(bench, bench.compare("same-kernel", "--suite", "ltx-rmsnorm", "--backends", backends))
    twins = [allocates, is_handed_a_buffer]
    agree(bench, xbench.compare("softmax", twins, "256x4096,1024x2048,4096x2048"))

    example, streamless = ROOT / "examples" / "rmsnorm.cu", bench.scratch / "streamless.cu"
    streamless.write_text(
        example.read_text().replace(", 0, static_cast<cudaStream_t>(a->stream)", "")
    )
    report = bench.compare("streamless", "rmsnorm", "--backends", f"{example},{streamless}")
    graph, gate = map(timing, report.results)
    bench.target(
        gate.median_us >= 0.97 * graph.median_us and gate.method == "gate",
        f"the default stream gains nothing: {gate.median_us:.2f} µs by {gate.method}, "
        f"{graph.median_us:.2f} µs by {graph.method}",
    )
