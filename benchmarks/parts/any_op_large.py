"""A case whose tensors take 4 GB is checked on an 80 GB card."""

from benchmarks.bench import Bench

CASES = {
    "matmul": "m=131072,n=8192,k=8192",
    "attention": "batch=512,heads=32,kv_heads=32,seq=256,head_dim=128",
    "rope": "tokens=262144,heads=32,head_dim=128",
    "silu_and_mul": "tokens=49152,hidden=14336",
    "cross_entropy": "tokens=16384,vocab=128256",
}


def measure(bench: Bench) -> None:
    for op, sizes in CASES.items():
        flags = ("--size", sizes, "--dtype", "bfloat16", "--backends", "torch", "--iters", 6)
        (row,) = bench.compare(f"large-{op}", op, *flags).results
        size_gb = (row.bytes or 0) / 1e9
        text = f"{op} with {size_gb:.1f} GB is {row.status}. {row.reason or ''}"
        bench.target(row.status == "ok" and size_gb >= 4, text)
