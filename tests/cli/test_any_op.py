"""Ops from a reference, through the commands. ops/test_any_op.py has the Python functions."""

import shlex
import textwrap

import pytest

from tests.support.command import QUICK, ROOT, by_backend, compare, refusal, strict_json, xbench

EXAMPLES = ROOT / "examples"
CPU = ("--device", "cpu", "--threads", 1)
BUILT_IN = ("matmul", "attention", "rope", "silu_and_mul", "cross_entropy")
NORM = """
    import torch

    def make_inputs(rows=4, cols=64, eps=1e-5, dtype=torch.float32):
        return {"x": torch.rand(rows, cols, dtype=dtype), "w": torch.ones(cols, dtype=dtype)}

    def reference(x, w, eps):
        return torch.nn.functional.rms_norm(x, w.shape, w, eps)

    def sound(a, b, epsilon):
        return a * (a.square().mean(-1, keepdim=True) + epsilon).rsqrt() * b

    def no_weight(x, w, eps):
        return sound(x, 1, eps)

    def no_sign(x, w, eps):
        return sound(x.abs(), w, eps)

    def no_tail(x, w, eps):
        whole = max(x.size(-1) // 8 * 8, 1)
        return x * (x[:, :whole].square().mean(-1, keepdim=True) + eps).rsqrt() * w
"""


def write(path, text):
    path.write_text(textwrap.dedent(text))
    return path


def listed(*args, **options):
    done = xbench(*args, "--dry-run", "--json", **options)
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


def sizes(*args, **options):
    cases = listed("compare", *args, **options)
    return [tuple(v for v in case["params"].values() if type(v) is int) for case in cases]


def test_a_file_with_functions_variants_formats_and_resuming(tmp_path):
    op, saved = EXAMPLES / "matmul.py", tmp_path / "run.json"
    flags = ("--size", "m=8,n=16", "--size", "k=32,64", "--dtype", "fp32", "--set", "parts=2,3")
    flags += ("--backends", f"torch,{op}:split_k", "--output", saved, *CPU, *QUICK)
    report = compare(op, *flags)
    assert [row["status"] for row in report["results"]] == ["ok"] * 6
    first = report["results"][0]
    assert first["case"] == {
        "op": "matmul",
        "shape": [8, 32],
        "dtype": "float32",
        "params": {"m": 8, "n": 16, "k": 32},
    }
    assert first["flops"] == 2 * 8 * 16 * 32 and first["roofline_share"] > 0
    assert compare(op, *flags, "--resume")["results"] == report["results"]
    shown = {"markdown": "TFLOP/s", "csv": "tflop_per_s", "gbench": "FLOPS", "html": "TFLOP/s"}
    for name, text in shown.items():
        assert text in xbench("report", saved, "--format", name).stdout
    assert xbench("diff", saved, saved).returncode == 0


def test_a_source_file_and_torch_compile_on_strided_inputs():
    flags = ("--size", "m=5,n=7,k=33", "--dtype", "fp32", "--linear", *CPU, *QUICK)
    report = compare(
        "matmul", *flags, "--backends", f"torch_compile,{EXAMPLES}/matmul.cpp,cpu_launcher"
    )
    assert [row["status"] for row in report["results"]] == ["ok", "ok", "unsupported"]


def test_a_program_gets_the_sizes_and_the_files(tmp_path):
    write(
        tmp_path / "product.py",
        """
        import sys, numpy as np
        m, n, k, inputs, outputs = *map(int, sys.argv[1:4]), *sys.argv[4:]
        a, b = (np.fromfile(f"{inputs}/{name}.bin", np.float32) for name in "ab")
        (a.reshape(m, k) @ b.reshape(k, n)).tofile(f"{outputs}/y.bin")
        print("took 5 us")
        """,
    )
    write(
        tmp_path / "xbench.toml",
        """
        [backends.product]
        command = ["python", "product.py", "{m}", "{n}", "{k}", "{inputs}", "{outputs}"]
        reads = "regex"
        pattern = 'took (?P<time>\\d+) us'
        unit = "us"
        ops = ["matmul"]
        dtypes = ["float32"]
        """,
    )
    flags = ("--size", "m=3,n=5,k=7", "--dtype", "fp32", "--backends", "product", "--iters", 1)
    (row,) = compare("matmul", *flags, "--warmup", 0, *CPU, cwd=tmp_path)["results"]
    assert (row["status"], row["tflop_per_s"]) == ("ok", pytest.approx(210 / 5e6)), row["reason"]
    assert "does not pass" not in " ".join(row["warnings"])


def test_check_finds_what_the_own_inputs_hide_and_its_commands_fail_again(tmp_path):
    write(tmp_path / "norm.py", NORM)
    names = ("sound", "no_weight", "no_sign", "no_tail")
    flags = ("--backends", ",".join(f"{name}=norm.py:{name}" for name in names), *CPU)
    own = compare("norm.py", *flags, *QUICK, cwd=tmp_path)
    assert [row["status"] for row in own["results"]] == ["ok"] * 4

    done = xbench("check", "norm.py", *flags, "--dtype", "fp32", "--json", cwd=tmp_path)
    rows = strict_json(done.stdout)["results"]
    assert done.returncode == 1
    assert {row["status"] for row in rows if row["backend"] == "sound"} == {"ok"}
    first = {
        name: next(r for r in rows if r["backend"] == name and "repeat" in r) for name in names[1:]
    }
    assert first["no_weight"]["reason"].startswith("with the weights off their initial values")
    assert first["no_sign"]["reason"].startswith("with x of both signs")
    assert first["no_tail"]["case"]["params"]["cols"] % 8
    assert first["no_weight"]["repeat"]["case"]["params"]["rows"] == 1
    for name in ("no_weight", "no_tail"):
        again = xbench(*shlex.split(first[name]["repeat"]["command"])[1:], cwd=tmp_path)
        assert again.returncode == 1 and "wrong" in again.stdout, again.stderr


def test_a_bad_reference_names_its_file(tmp_path):
    write(tmp_path / "noisy.py", NORM.replace("w, eps)\n", "w, eps) + torch.rand(1)\n", 1))
    message = refusal("compare", "noisy.py", "--backends", "torch", cwd=tmp_path)
    assert "noisy.py: the reference is random" in message
    write(tmp_path / "half.py", "def reference(x): return x")
    assert "but has no make_inputs" in refusal("compare", "half.py", cwd=tmp_path)


def test_a_users_row_wise_op_keeps_a_name_and_flags_that_are_now_ours(tmp_path):
    text = (EXAMPLES / "swiglu.py").read_text().replace('"swiglu"', '"rope"')
    added = 'beta: float = 1.0\n        size: int = 1\n        precision: str = "low"'
    write(tmp_path / "mine.py", text.replace("beta: float = 1.0", added))
    write(
        tmp_path / "xbench.toml",
        '[backends.a]\ncommand = ["true", "{theta}"]\nops = ["matmul", "rotary"]',
    )
    flags = ("--shape", "4x64", "--size", 3, "--precision", "high", *CPU, *QUICK)
    report = compare("mine.py", *flags, "--backends", "mine.py:my_swiglu", cwd=tmp_path)
    (row,) = by_backend(report).values()
    assert (row["case"]["op"], row["status"]) == ("rope", "ok")
    assert row["case"]["params"] == {"beta": 1.0, "size": 3, "precision": "high"}


def test_sizes_from_flags_suites_and_spreadsheets(tmp_path):
    assert sizes("matmul", "--size", "m=1..4*2, n=3") == [(1, 3, 1024), (2, 3, 1024), (4, 3, 1024)]
    assert sizes("matmul", "--shape", "8x16") == [(8, 1024, 16)]
    assert sizes("attention", "--batch", 2, "--seq", 64) == [(2, 8, 2, 64, 128)]
    assert sizes("--suite", "attention", "--seq", 512, "--dtype", "bf16") == [(1, 32, 8, 512, 128)]
    suite = '[[sweeps]]\nop = "matmul"\nsizes = [{ m = [1, 2], k = 5 }, { n = "7" }]'
    assert sizes("--suite", write(tmp_path / "own.toml", suite)) == [
        (1, 1024, 5),
        (2, 1024, 5),
        (1024, 7, 1024),
    ]
    sheet = write(tmp_path / "a.csv", 'Layer;M;N;K\nup;16;"4,096";64\n')
    assert sizes("matmul", "--shapes", sheet) == [(16, 4096, 64)]
    sheet = write(tmp_path / "b.csv", "op,Seq Len,heads,kv_heads\nattention,32,4,1\n")
    assert sizes("--shapes", sheet) == [(1, 4, 1, 32, 128)]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("matmul", "--size", "kk=4"), "Did you mean 'k'"),
        (("matmul", "--size", "4096"), "names no size"),
        (("matmul", "--size", "k=0"), "k must be 1 or more"),
        (("matmul", "--k", "64"), "give it as --size k=N"),
        (("matmul", "--hidden", "64"), "use --size with m, n, k"),
        (("attention", "--size", "heads=3"), "not a multiple of kv_heads"),
        (("rmsnorm", "--size", "m=4"), "use --shape"),
    ],
)
def test_a_bad_size(args, message):
    assert message in refusal("compare", *args)


def test_each_built_in_op_has_a_suite_and_all_is_as_it_was():
    suites = {
        each["name"]: each["cases"] for each in strict_json(xbench("suites", "--json").stdout)
    }
    for op in BUILT_IN:
        assert {(case["op"], case["dtype"]) for case in suites[op]} == {
            (op, "bfloat16"),
            (op, "float32"),
        }
    assert len(listed("compare", "--suite", "all")) == 444


def test_attention_on_the_cpus_flash_kernel():
    flags = ("--size", "seq=48,head_dim=16", "--dtype", "bf16,fp32", *CPU, *QUICK)
    report = compare("attention", *flags, "--backends", f"{EXAMPLES}/attention.py:flash")
    assert [row["status"] for row in report["results"]] == ["ok"] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("op", BUILT_IN)
def test_a_built_in_op_on_a_gpu(op):
    report = compare(op, "--dtype", "bf16,fp32", "--backends", "torch,torch_compile")
    for row in report["results"]:
        assert (row["status"], row["check"]["outputs"]["y"]["widened"]) == ("ok", None), row[
            "reason"
        ]
        assert row["roofline_share"] > 0 and "could not be timed" not in " ".join(row["warnings"])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("op", BUILT_IN)
def test_check_of_a_built_in_op_on_a_gpu(op, dtype):
    done = xbench("check", op, "--dtype", dtype, "--backends", "torch")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("where", [("--hosts", "far"), ("--ray", "local")])
def test_the_op_and_what_it_imports_go_to_other_machines(tmp_path, where):
    write(tmp_path / "norm.py", NORM)
    write(tmp_path / "op.py", "from norm import make_inputs, reference")
    write(tmp_path / "xbench.toml", '[hosts.far]\nlauncher = ["env"]')
    flags = ("--size", "cols=8,24", "--backends", "norm.py:sound,norm.py:no_tail", *CPU, *QUICK)
    rows = compare("op.py", *flags, "--size", "cols=12", *where, status=1, cwd=tmp_path)["results"]
    assert [row["status"] for row in rows] == ["ok"] * 5 + ["wrong"]


def test_a_demo_gets_a_flag_for_each_size(tmp_path):
    demo = write(
        tmp_path / "demo",
        """\
        #!/usr/bin/env python
        import argparse, json, numpy as np
        parser = argparse.ArgumentParser()
        for flag in ("m", "n", "k", "iters"):
            parser.add_argument(f"--{flag}", type=int)
        for flag in ("inputs", "outputs"):
            parser.add_argument(f"--{flag}")
        parser.add_argument("--describe", action="store_true")
        args, _ = parser.parse_known_args()
        if args.outputs:
            a, b = (np.fromfile(f"{args.inputs}/{name}.bin", np.float32) for name in "ab")
            (a.reshape(args.m, args.k) @ b.reshape(args.k, args.n)).tofile(f"{args.outputs}/y.bin")
        about = {"ops": ["matmul"], "dtypes": ["float32"], "vendor": "cpu"}
        times = {"samples_us": [2.0] * (args.iters or 1), "method": "clock"}
        print(json.dumps({"device": "cpu", **(about if args.describe else times)}))
        """,
    )
    demo.chmod(0o755)
    flags = ("--size", "m=3,n=5,k=7", "--dtype", "fp32", "--backends", demo, *CPU, *QUICK)
    (row,) = compare("matmul", *flags)["results"]
    assert (row["status"], row["flops"]) == ("ok", 210), row["reason"]


def test_check_names_the_cases_of_a_warning_that_only_some_have(tmp_path):
    (tmp_path / "probs.py").write_text(
        "import torch\n"
        "def make_inputs(width=16): return {'x': torch.randn(4, width)}\n"
        "def reference(x): return x.softmax(-1)\n"
    )
    flags = ("--size", "width=1", "--size", "width=16", "--dtype", "float32", "--backends", "torch")
    done = xbench("check", "probs.py", *flags, *CPU, cwd=tmp_path)
    assert "warning: torch on probs 4×1 float32" in done.stdout, done.stderr


def test_an_8_bit_dtype_is_pointed_to_the_flag_for_it():
    assert "--quant-dtype" in refusal("compare", "rmsnorm", "--dtype", "fp8")
