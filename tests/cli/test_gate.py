"""`compare --fail-slower`, with programs that print a fixed time."""

import pytest

from tests.support.command import xbench

PROGRAM = """
[backends.{name}]
command = ["echo", "{time_us} us for", "{{rows}}", "{{hidden}}", "{{dtype}}"]
ops = ["rmsnorm"]
dtypes = {dtypes}
device = "cpu"
reads = "regex"
pattern = '(?P<time>\\d+) (?P<unit>us)'
"""
PROGRAMS = {
    "base": (100, ["float32", "float16"]),
    "slow": (120, ["float32", "float16"]),
    "partly": (100, ["float32"]),
    "never": (100, ["bfloat16"]),
}


@pytest.mark.parametrize(
    ("backends", "rounds", "status", "said"),
    [
        ("base,partly", 6, 0, ""),
        ("base,slow,never", 6, 1, "slow is 20.0% slower than base"),
        ("base,slow", 5, 3, "it needs 6 rounds, and got 5"),
        ("never,base,slow", 6, 3, "the baseline, never, was timed on no case. It is unsupported"),
        ("base,partly,never", 6, 3, "never was compared with base on no case. It is unsupported"),
    ],
)
def test_the_gate_passes_only_what_it_judged(tmp_path, backends, rounds, status, said):
    (tmp_path / "xbench.toml").write_text(
        "".join(
            PROGRAM.format(name=name, time_us=time_us, dtypes=dtypes)
            for name, (time_us, dtypes) in PROGRAMS.items()
        )
    )
    done = xbench(
        *("compare", "rmsnorm", "--shape", "4x64", "--dtype", "float32,float16"),
        *("--backends", backends, "--warmup", 0, "--iters", rounds, "--cache", "hot"),
        *("--threads", 1, "--fail-slower", "5%"),
        cwd=tmp_path,
    )
    assert done.returncode == status, done.stderr + done.stdout
    assert said in done.stderr
    assert ("cannot pass" in done.stderr) == ("never" in backends or rounds < 6)
