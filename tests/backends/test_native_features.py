"""Native code gets a serving form or a backward pass only if it declares it."""

import subprocess
import sys

import pytest

from tests.support.command import QUICK, ROOT, by_backend, compare
from tests.support.programs import script, write_config

RELEASED = ROOT / "tests" / "released" / "f1cddf5"
FORMS = {
    "plain": ("rmsnorm", "{}"),
    "fp8": ("rmsnorm", '{ quant = "dynamic", quant_dtype = "fp8" }'),
    "quant_static": ("layernorm", '{ quant = "static", residual = true }'),
    "quant_group": ("rmsnorm", '{ quant = "group", group = 16 }'),
    "weight_offset": ("rmsnorm", "{ weight_offset = 1 }"),
    "weight_dtype": ("layernorm", '{ weight_dtype = "float32" }'),
    "row_stride": ("rmsnorm", "{ row_stride = 100 }"),
    "backward": ("layernorm_backward", "{ residual = true }"),
    "backward, weight_dtype, row_stride": (
        "rmsnorm_backward",
        '{ weight_dtype = "float32", row_stride = 49 }',
    ),
}
NEWER = list(FORMS)[1:]
# Its status says what it was given.
DECLARES_TWO = """
#include <xbench.h>
const char* xbench_features(void) { return "row_stride  backward"; }
int xbench_launch(const xbench_args* a) {
  if (!a->workspace_bytes) return 1000 + a->row_stride;
  return ((char*)a->workspace)[a->workspace_bytes - 1] + (a->workspace_bytes >> 20);
}
"""
# It runs nothing, so any case that reaches it fails.
DEMO = """
[ "$1" = --describe ] || { echo '{"error": "reached"}'; exit 1; }
echo '{"ops": ["rmsnorm", "layernorm", "rmsnorm_backward", "layernorm_backward"], ' \\
  '"dtypes": ["float32", "bfloat16"], "device": "CPU" %s}'
"""


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """By form and backend. All share one run, because each run takes seconds to import PyTorch."""
    folder = tmp_path_factory.mktemp("features")
    sweeps = [
        f'[[sweeps]]\nop = "{op}"\nshapes = ["2x3x48"]\nparams = {params}\n'
        f'dtypes = ["{"bfloat16" if "weight_dtype" in form else "float32"}"]\n'
        for form, (op, params) in FORMS.items()
    ]
    (folder / "forms.toml").write_text("version = 1\n" + "".join(sweeps))
    (folder / "two.c").write_text(DECLARES_TWO)
    subprocess.run(["cc", RELEASED / "demo.c", "-o", folder / "released", "-lm"], check=True)
    script(folder / "none", DEMO % "")
    script(folder / "one", DEMO % ', "features": ["fp8"]')
    printer = ["sh", "-c", "echo time 5", "{op}", "{dtype}", "{shape}", "{quant}", "{residual}"]
    declared = {"ops": ["layernorm", "layernorm_backward"], "params": {"quant": ["none", "static"]}}
    reader = {"reads": "regex", "pattern": r"time (?P<time>\d+)", "unit": "us"}
    write_config(folder, {"program": {}, "declares": declared}, command=printer, **reader)
    backends = {
        **{name: name for name in ("cpu_native", "cpu_launcher", "two.c", "program", "declares")},
        **{name: f"./{name}" for name in ("released", "none", "one")},
        "launcher.c": str(RELEASED / "launcher.c"),
    }
    flags = ["--suite", "forms.toml", "--backends", ",".join(backends.values()), *QUICK]
    results = compare(*flags, "--device", "cpu", cwd=folder, status=1)["results"]
    keys = [(form, name) for form in FORMS for name in backends]
    assert [row["backend"].rpartition("/")[2] for row in results] == [name for _, name in keys]
    return dict(zip(keys, results, strict=True))


@pytest.mark.parametrize("backend", ["cpu_native", "cpu_launcher"])
@pytest.mark.parametrize("form", FORMS)
def test_our_kernels_run_every_form(rows, form, backend):
    assert rows[form, backend]["status"] == "ok", rows[form, backend]["reason"]


def test_older_code_still_runs_the_older_forms(rows):
    assert rows["plain", "launcher.c"]["status"] == rows["plain", "released"]["status"] == "ok"
    assert rows["plain", "none"]["reason"] == "reached"


@pytest.mark.parametrize("form", NEWER)
def test_older_code_gets_no_newer_form(rows, form):
    launcher, released, demo = (rows[form, name] for name in ("launcher.c", "released", "none"))
    assert launcher["status"] == released["status"] == demo["status"] == "unsupported"
    names = form.split(", ")
    assert f'xbench_features() {{ return "{" ".join(names)}"; }}' in launcher["reason"]
    assert f'"features": {names} in --describe'.replace("'", '"') in demo["reason"]


def test_only_the_declared_features_get_through(rows):
    def reached(backend):
        chosen = {form: rows[form, backend] for form in NEWER}
        return {k: row["reason"] for k, row in chosen.items() if row["status"] != "unsupported"}

    assert reached("one") == {"fp8": "reached"}
    assert reached("two.c") == {
        "row_stride": "xbench_launch returned the error code 1100",
        "backward": "xbench_launch returned the error code 64",
    }
    assert 'return "row_stride backward fp8";' in rows["fp8", "two.c"]["reason"]


def test_a_configured_program_gets_a_newer_form_only_if_its_table_declares_it(rows):
    def run_by(backend):
        return [form for form in FORMS if rows[form, backend]["status"] != "unsupported"]

    assert run_by("program") == ["plain"]
    assert run_by("declares") == ["quant_static", "backward"]
    assert 'declare params = { quant = "static" }' in rows["quant_static", "program"]["reason"]
    assert 'declare ops = ["layernorm_backward"]' in rows["backward", "program"]["reason"]


ATOMICS = """
import json, random, sys
import numpy as np

flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
if "--describe" in sys.argv:
    about = {"ops": ["rmsnorm_backward"], "dtypes": ["float32"], "features": ["backward"]}
    print(json.dumps({**about, "device": "CPU"}))
    sys.exit()
if "--outputs" in flags:
    def read(name, width=int(flags["--hidden"])):
        return np.fromfile(f"{flags['--inputs']}/{name}.bin", np.float32).reshape(-1, width)

    rstd, grad_y = read("rstd", 1), read("grad_y")
    normal, g = read("x") * rstd, grad_y * read("weight")
    grad_x = rstd * (g - normal * (g * normal).mean(1, keepdims=True))
    terms = list(grad_y * normal)
    random.shuffle(terms)
    grad_x.tofile(f"{flags['--outputs']}/grad_x.bin")
    sum(terms).tofile(f"{flags['--outputs']}/grad_weight.bin")
    print(sum(terms).tobytes().hex(), file=open("sums", "a"))
samples = [50.0] * int(flags["--iters"])
print(json.dumps({"samples_us": samples, "method": "clock", "device": "CPU"}))
"""


def test_a_demo_may_sum_in_any_order(tmp_path):
    (tmp_path / "atomics.py").write_text(ATOMICS)
    script(tmp_path / "atomics", f'exec "{sys.executable}" atomics.py "$@"')
    flags = ["--backward", "--shape", "200x32", "--dtype", "float32", "--device", "cpu", *QUICK]
    (row,) = compare("rmsnorm", "--backends", "./atomics", *flags, cwd=tmp_path)["results"]
    assert row["status"] == "ok", row["reason"]
    sums = (tmp_path / "sums").read_text().split()
    assert len(set(sums)) == len(sums) > 1


NAMESAKE = """
import xbench

class Own(xbench.Op):
    name = "rmsnorm_backward"

    class Parameters(xbench.Op.Parameters):
        row_stride: int = 0

    def inputs(self, case):
        return {"x": self.Operand(case.shape, case.dtype)}

    def reference(self, case, rows):
        return {"y": 2 * rows.inputs["x"]}

OP = Own()
"""
DOUBLES = """
#include <xbench.h>
int xbench_launch(const xbench_args* a) {
  if (a->op != XBENCH_OTHER || a->row_stride) return 1;
  for (int i = 0; i < a->rows * a->cols; ++i) ((float*)a->y)[i] = 2 * ((const float*)a->x)[i];
  return 0;
}
"""


def test_a_users_op_with_these_names_needs_no_feature(tmp_path):
    (tmp_path / "own.py").write_text(NAMESAKE)
    (tmp_path / "doubles.c").write_text(DOUBLES)
    flags = ["--shape", "2x8", "--dtype", "float32", "--row-stride", 3, "--device", "cpu", *QUICK]
    report = compare("own.py", "--backends", "doubles.c,cpu_native", *flags, cwd=tmp_path)
    statuses = {name: row["status"] for name, row in by_backend(report).items()}
    assert statuses == {"doubles.c": "ok", "cpu_native": "unsupported"}
