"""What `xbench check` finds beyond shapes: layouts, values that are not finite, and facts."""

import shlex

import pytest

from tests.support.command import strict_json, xbench
from tests.support.kernels import GPU_LAUNCHER, GPU_TARGET

FUNCTIONS = """
import itertools, torch

def correct(x):
    return x.softmax(-1)

def ignores_strides(x):
    return x.as_strided((x.numel(),), (1,)).view(x.shape).softmax(-1)

def row_stride_only(x):
    return x.softmax(-1) if x.stride(-1) == 1 else ignores_strides(x)

def one_stride_for_all_rows(x):
    if x.stride(-1) != 1:
        x = x.contiguous()
    width = x.shape[-1]
    return x.as_strided((x.numel() // width, width), (x.stride(-2), 1)).softmax(-1).view(x.shape)

def refuses_views(x):
    assert x.is_contiguous(), "x must be dense"
    return x.softmax(-1)

def writes_between_rows(x):
    y = x.softmax(-1)
    x.as_strided((x.numel(),), (1,)).zero_()
    x.copy_(y)
writes_between_rows.in_place = True

def hides_nan(x):
    return x.softmax(-1).masked_fill(x.isnan().any(-1, keepdim=True), 0)

def hides_infinity(x):
    return x.masked_fill(x.isposinf(), 1e30).softmax(-1)

def skips_nan_rows(x, y):
    rows = ~x.softmax(-1).isnan().any(-1)
    y[rows] = x.softmax(-1)[rows]

def finite_floor(x):
    powers = (x.float() - x.amax(-1, keepdim=True).clamp_min(-1e30)).exp()
    y = powers / powers.sum(-1, keepdim=True).clamp_min(1e-30)
    return y.masked_fill(x.isneginf().all(-1, keepdim=True), torch.nan).to(x.dtype)

def computes_nan(x):
    # All ones, as is the bfloat16 NaN that PyTorch computes on a CPU.
    return torch.full(x.shape, -1, dtype=torch.int32).view(torch.float32)

CALLS = itertools.count()

def varies(x):
    return x.softmax(-1) * (1 + 2.0**-22 * (next(CALLS) % 2))

def by_batch(x):
    return x.softmax(-1) * (1 + 2.0**-22 * (x.numel() > x.shape[-1]))
"""
# A correct softmax, but for the statement FAULT, which changes no result.
LAUNCHER = """
#include <xbench.h>
#include <cmath>
#include <cstdlib>
extern "C" int xbench_launch(const xbench_args* a) {
  const volatile float* x = static_cast<const float*>(a->x);
  float* y = static_cast<float*>(a->y);
  const int64_t n = a->cols, size = a->rows * n;
  const auto off = [](const volatile void* p, int bytes) { return uintptr_t(p) %% bytes; };
  (void)off;
  %s;
  for (int64_t at = 0; at < size; at += n) {
    double top = -INFINITY, sum = 0;
    for (int64_t i = 0; i < n; ++i) top = std::fmax(top, x[at + i]);
    for (int64_t i = 0; i < n; ++i) sum += std::exp(x[at + i] - top);
    for (int64_t i = 0; i < n; ++i) y[at + i] = std::exp(x[at + i] - top) / sum;
  }
  return XBENCH_OK;
}
"""
SOURCES = {
    "sound": ("", None),
    "reads_after": ("(void)x[size]", "unmapped memory right after"),
    "reads_before": ("(void)x[-1]", "unmapped memory right before"),
    "one_offset": ("if (off(x, 16) == 12) abort()", "every tensor 3 elements past"),
    "tests_x_alone": ("if (!off(x, 16) && off(y, 16)) return 716", "y alone 4 bytes past"),
}
SHAPES = ("--shape", "2x7x64", "--dtype", "float32", "--threads", 1, "--device", "cpu")


def run_check(folder, *args, status):
    done = xbench("check", *args, "--json", cwd=folder)
    assert done.returncode == status, done.stderr
    return strict_json(done.stdout), " ".join(done.stderr.split())


def fails_again(row, folder):
    report, _ = run_check(folder, *shlex.split(row["repeat"]["command"])[2:], status=1)
    return report["results"][-1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    (folder / "k.py").write_text(FUNCTIONS)
    for name, (fault, _) in SOURCES.items():
        (folder / f"{name}.cpp").write_text(LAUNCHER % fault)
    return folder


@pytest.fixture(scope="module")
def checked(folder):
    functions = [
        line[4:].partition("(")[0] for line in FUNCTIONS.splitlines() if line[:4] == "def "
    ]
    backends = [*(f"{n}=k.py:{n}" for n in functions), *(f"{n}={n}.cpp" for n in SOURCES)]
    flags = ("--backends", ",".join([*backends, "torch", "cpu_launcher", "cpu_native"]))
    report, summary = run_check(folder, "softmax", *SHAPES, *flags, status=1)
    return {row["backend"]: row for row in report["results"]}, summary


def layouts(row):
    assert row["status"] == "ok", row["reason"]
    return {kind: found["status"] for kind, found in row["check"]["layouts"].items()}


def test_each_kind_of_backend_gets_the_layouts_of_its_contract(checked):
    rows, dense = checked[0], {"offset": "ok", "unmapped": "ok"}
    every = {**dense, "row_stride": "ok", "transposed": "ok"}
    assert layouts(rows["correct"]) == layouts(rows["torch"]) == every
    assert layouts(rows["sound"]) == layouts(rows["cpu_launcher"]) == dense
    assert layouts(rows["cpu_native"]) == {}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ignores_strides", "on a view, a slice of wider rows"),
        ("row_stride_only", "on a view, transposed"),
        ("one_stride_for_all_rows", "on a view, a slice of each batch"),
        ("writes_between_rows", "beside x or between its elements"),
        ("hides_nan", "that row is plain but for a NaN"),
        ("hides_infinity", "that row is plain but for one +inf"),
        ("skips_nan_rows", "never written"),
        ("finite_floor", "that row is all the dtype's lowest value"),
    ],
)
def test_a_wrong_function(checked, name, words):
    row = checked[0][name]
    assert row["status"] == "wrong" and words in row["reason"], row["reason"]


def test_a_computed_nan_is_not_called_unwritten(checked):
    reason = checked[0]["computes_nan"]["reason"]
    assert "is nan, expected" in reason and "written" not in reason


def test_raising_on_a_view_is_no_failure(checked):
    rows, summary = checked
    found = layouts(rows["refuses_views"])
    assert (found["row_stride"], found["transposed"], found["offset"]) == (
        "unsupported",
        "unsupported",
        "ok",
    )
    assert "refuses_views: unsupported in the layout row_stride" in summary
    assert "x must be dense" in summary


@pytest.mark.parametrize("name", list(SOURCES)[1:])
def test_a_launcher_that_assumes_too_much_fails(checked, name):
    row = checked[0][name]
    assert row["status"] == "failed" and SOURCES[name][1] in row["reason"], row["reason"]


@pytest.mark.parametrize("name", ["row_stride_only", "reads_after"])
def test_the_command_for_a_layout_fails_again(checked, folder, name):
    row = checked[0][name]
    assert fails_again(row, folder)["reason"][:30] == row["repeat"]["reason"][:30]


def test_the_facts_of_a_row(checked):
    rows, summary = checked
    facts = {
        name: (rows[name]["check"]["repeatable"], rows[name]["check"]["batch_invariant"])
        for name in ("sound", "varies", "by_batch")
    }
    assert facts == {"sound": (True, True), "varies": (False, None), "by_batch": (True, False)}
    assert "sound: results repeat bit for bit, and do not depend on the batch." in summary
    assert "varies: results change from call to call on softmax 2×7×64" in summary
    assert "by_batch: results repeat bit for bit, and depend on the batch on" in summary


def test_dense_leaves_views_out(folder):
    flags = ("--backends", "k.py:ignores_strides", "--layouts", "dense")
    report, _ = run_check(folder, "softmax", *SHAPES, *flags, status=0)
    assert layouts(report["results"][0]) == {"offset": "ok", "unmapped": "ok"}


STATEFUL = """
import torch

FIRST = {}

def norm(x, weight, eps, width):
    h = x.float()
    return (h * torch.rsqrt(h.square().sum(-1, keepdim=True) / width + eps) * weight).to(x.dtype)

def keeps_width(x, weight, eps):
    return norm(x, weight, eps, FIRST.setdefault("width", x.shape[-1]))

def keeps_eps(x, weight, eps):
    return norm(x, weight, FIRST.setdefault("eps", eps), x.shape[-1])

def clamps(x, weight, eps):
    return norm(x.clamp(-1e15, 1e15).where(x.isfinite(), x), weight, eps, x.shape[-1])
"""


def test_a_failure_that_needs_earlier_cases_fails_again(tmp_path):
    (tmp_path / "k.py").write_text(STATEFUL)
    flags = ("--shape", "4x8,4x16,4x32", "--eps", "1e-6,1e-12", "--dtype", "float32")
    backends = "width=k.py:keeps_width,eps=k.py:keeps_eps,clamps=k.py:clamps"
    report, _ = run_check(tmp_path, "rmsnorm", *flags, "--backends", backends, status=1)
    first = {row["backend"]: row for row in reversed(report["results"]) if "repeat" in row}
    for name in ("width", "eps"):
        assert len(first[name]["repeat"]["after"]) == 1
        assert fails_again(first[name], tmp_path)["status"] == "wrong"
    assert first["clamps"]["repeat"]["after"] == []
    assert "as large as the dtype and a float32 sum of squares allow" in first["clamps"]["reason"]
    printed = [row["backend"] for row in report["results"] if "repeat" in row]
    assert sorted(printed) == ["clamps", "eps", "width"]


GPU_SOURCE = """
#include <xbench.h>
#include <cuda_fp16.h>
#include <cmath>
__global__ void norm(const volatile unsigned short* raw, const __half* x, const __half* weight,
                     __half* y, int64_t rows, int64_t n, float eps) {
  const int64_t row = blockIdx.x, start = %s;
  if (%s && row == rows - 1) (void)raw[start + n];
  double sum = 0;
  for (int64_t i = threadIdx.x; i < n; i += 32) {
    const double value = float(x[start + i]);
    sum += value * value;
  }
  for (int bit = 1; bit < 32; bit *= 2) sum += __shfl_xor_sync(~0u, sum, bit);
  const float rstd = rsqrtf(sum / n + eps);
  for (int64_t i = threadIdx.x; i < n; i += 32) {
    y[start + i] = float(x[start + i]) * rstd * float(weight[i]);
  }
}
extern "C" int xbench_launch(const xbench_args* a) {
  if (a->rows) norm<<<a->rows, 32, 0, cudaStream_t(a->stream)>>>(
      (const unsigned short*)a->x, (const __half*)a->x, (const __half*)a->weight, (__half*)a->y,
      a->rows, a->cols, a->eps);
  return cudaGetLastError();
}
"""
GPU_SOURCES = {
    "stray": ("row * n", "true"),
    "int32": ("(row * n) & INT32_MAX", "false"),
}


@pytest.mark.gpu
@pytest.mark.skipif(GPU_TARGET != "cuda", reason="needs an NVIDIA GPU")
def test_a_stray_read_and_a_32_bit_offset_among_six_backends(tmp_path, much_gpu_memory):
    for name, parts in GPU_SOURCES.items():
        (tmp_path / f"{name}.cu").write_text(GPU_SOURCE % parts)
    backends = f"stray=stray.cu,int32=int32.cu,torch,a=torch,{GPU_LAUNCHER},b={GPU_LAUNCHER}"
    flags = ("--dtype", "float16", "--no-residual", "--no-rstd", "--quant", "none", "--eps", 1e-6)
    report, _ = run_check(tmp_path, "rmsnorm", *flags, "--backends", backends, status=1)
    rows = report["results"]
    failing = {row["backend"]: row for row in reversed(rows) if row["status"] != "ok"}
    assert failing.keys() == {"stray", "int32"}
    assert failing["stray"]["status"] == "failed"
    assert "unmapped memory right after" in failing["stray"]["reason"]
    assert failing["int32"]["case"]["shape"] == [175_000, 12288]
    assert len([row for row in rows if row["case"] == failing["int32"]["case"]]) >= 5
    assert fails_again(failing["stray"], tmp_path)["status"] == "failed"


@pytest.mark.gpu
@pytest.mark.parametrize(
    "backends", [f"torch,torch_eager,{GPU_LAUNCHER}", "triton", "torch_compile"]
)
@pytest.mark.parametrize(
    "form",
    [
        "rmsnorm --rstd",
        "rmsnorm --residual --quant smooth",
        "layernorm",
        "layernorm --residual --quant dynamic",
        "softmax --axis -1,0",
        "softmax_dropout --divisor 3",
    ],
)
def test_pytorch_and_our_gpu_kernels_pass(tmp_path, form, backends):
    # The other two compile for each case.
    more = "13x1,13x10,13x4096,2x7x192,1031x96,3x65537," if "," in backends else ""
    flags = ("--shape", f"{more}17x1001", "--backends", backends, "--strict")
    report, _ = run_check(tmp_path, *form.split(), *flags, status=0)
    for row in report["results"]:
        found = layouts(row)
        assert set(found.values()) == {"ok"} or GPU_TARGET != "cuda", row["check"]["layouts"]
        assert {"offset", "unmapped"} <= found.keys()
