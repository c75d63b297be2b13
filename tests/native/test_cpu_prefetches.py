"""Past a tensor lies the rotation's next copy. A kernel that fetched it would not run cold."""

import platform
import random
import subprocess
from pathlib import Path

import pytest

from xbench.backends.native.abi import OPS
from xbench.toolchain.programs import host_compiler
from xbench.toolchain.target import sources_root


@pytest.fixture(scope="module")
def watcher(tmp_path_factory):
    program, native = tmp_path_factory.mktemp("prefetches") / "watcher", sources_root() / "native"
    sources = [native / "cpu" / f"{name}.cpp" for name in ("pool", "scratch")]
    flags = ["-std=c++17", "-pthread", f"-I{native}", f"-I{native / 'include'}", "-o", program]
    # Only the x86 builds stream, and some prefetches are made only then.
    flags += ["-march=native"] if platform.machine() == "x86_64" else []
    source = Path(__file__).with_name("prefetch_watch.cpp")
    subprocess.run([*host_compiler(), *flags, source, *sources], check=True)
    return program


@pytest.mark.parametrize("op", OPS)
def test_a_launch_prefetches_only_its_own_tensors(watcher, op):
    shapes = [(1, 1, 1), (1, 65536, 1), (3, 40001, 1), (2, 300_000, 1), (5000, 8, 1)]
    shapes += [(random.randint(1, 9), round(9000 ** random.random()), 1) for _ in range(40)]
    if op.startswith("softmax"):
        shapes += [(1, 64, 256), (2, 600, 1001), (3, 5, 2), (1, 513, 64), (2, 30, 3000)]
    quants, strides = (2 if op.endswith("norm") else 1), (3 if "norm" in op else 1)
    cases = [
        (
            random.randrange(3),
            *shape,
            random.randrange(quants),
            random.randrange(strides) * shape[1],
        )
        for shape in shapes
    ]
    cases += [(dtype, rows, 70_001, 1, 0, 0) for dtype in range(3) for rows in (3, 8)]
    if "norm" in op:
        cases += [(dtype, 1025, cols, 1, 0, 3 * cols) for dtype in range(3) for cols in (1, 300)]
    lines = "".join(" ".join(map(str, (OPS[op], *case))) + "\n" for case in cases)
    answers = subprocess.check_output([watcher], input=lines, text=True).splitlines()
    counts = [tuple(map(int, answer.split())) for answer in answers]
    assert [case for case, (_, outside) in zip(cases, counts, strict=True) if outside] == []
    assert sum(inside for inside, _ in counts) > 1000
