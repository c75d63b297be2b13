"""Measure xbench against its targets: `python benchmarks/run.py [PART…] [--save DIR]`.

Every target is a ratio within one run. The exit status is 1 if any is missed.
"""

import importlib
import sys
import time
from pathlib import Path

import click

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent)]
PARTS = sorted(path.stem.replace("_", "-") for path in (HERE / "parts").glob("[!_]*.py"))
CHECKOUT = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--save", type=click.Path(path_type=Path), help="Keep the reports in this folder.")
@click.option("--kernelbench", type=CHECKOUT, help="Your checkout of KernelBench.")
@click.option("--flashinfer-bench", type=CHECKOUT, help="One that has flashinfer_trace/.")
@click.option("--sol-execbench", type=CHECKOUT, help="Your checkout of SOL-ExecBench.")
@click.option("--released", type=CHECKOUT, help="A checkout of xbench at f1cddf5.")
@click.option("--sample", type=click.IntRange(1), help="Run only this many of KernelBench's.")
@click.option("--size", multiple=True, help="Shrink KernelBench's problems, as for a CPU.")
def main(parts: tuple[str, ...], save: Path | None, **options: object) -> None:
    """Run the named parts, or all of them."""
    from benchmarks.bench import Bench

    bench = Bench(save, options)
    for part in parts or PARTS:
        module = importlib.import_module(f"benchmarks.parts.{part.replace('-', '_')}")
        print(f"\n== {part}: {(module.__doc__ or '').splitlines()[0]}", flush=True)
        began = time.monotonic()
        module.measure(bench)
        print(f"   ({time.monotonic() - began:.0f} s on {bench.hardware()})", flush=True)
    sys.exit(1 if bench.missed else 0)


if __name__ == "__main__":
    main()
