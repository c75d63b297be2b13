"""A user's kernel runs as it would alone, from the code as it was when the run began."""

import os
import subprocess
import sys

import psutil
import pytest
import torch

import xbench
from tests.support.command import QUICK, by_backend, compare, environment, refusal
from tests.support.kernels import DEVICES
from xbench.worker.isolation import proxy, rows

NORM = """
import torch

def norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)
"""
ZEROS = "import torch\nnorm = lambda x, weight, eps: torch.zeros_like(x)\n"
SIDE_EFFECTS = """
import gc, os, threading, time, torch
from impl import norm

assert gc.isenabled()

def changes_the_process(x, weight, eps):
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(True)
    os.chdir("/")
    os.environ["CHANGED"] = "1"
    torch.Tensor.changed = True
    return norm(x, weight, eps)

def sees_no_change(x, weight, eps):
    assert (torch.get_num_threads(), torch.get_default_dtype()) == (2, torch.float32)
    assert not torch.is_grad_enabled() and os.getcwd() != "/"
    assert "CHANGED" not in os.environ and not hasattr(x, "changed")
    return norm(x, weight, eps)

forks_left = [0] * 3

def forks(x, weight, eps):
    if forks_left:
        forks_left.pop()
        os.fork()
    return norm(x, weight, eps)

def _tick():
    while True:
        with open("ticks", "a") as file:
            file.write(".")
        time.sleep(0.001)

def leaves_a_thread(x, weight, eps):
    if threading.active_count() == 1:
        threading.Thread(target=_tick, daemon=True).start()
    return norm(x, weight, eps)

def sees_no_thread(x, weight, eps, waits=[0.05] * 3):
    if waits:
        time.sleep(0.05)
        before = os.path.getsize("ticks")
        time.sleep(waits.pop())
        assert os.path.getsize("ticks") == before
    return norm(x, weight, eps)
"""
SOURCE = """
#include <math.h>
#include <xbench.h>
#include "gain.h"
inline float gain() {
  static volatile float g = GAIN * FACTOR;
  return g;
}
extern "C" int xbench_launch(const xbench_args* a) {
  for (int64_t r = 0; r < a->rows; ++r) {
    const float* x = (const float*)a->x + r * a->cols;
    double sum = 0;
    for (int64_t i = 0; i < a->cols; ++i) sum += (double)x[i] * x[i];
    for (int64_t i = 0; i < a->cols; ++i)
      ((float*)a->y)[r * a->cols + i] =
          gain() * x[i] / sqrt(sum / a->cols + a->eps) * ((const float*)a->weight)[i];
  }
  return XBENCH_OK;
}
"""
CPU = ("--device", "cpu", "--dtype", "float32", *QUICK)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def statuses(report):
    found = {}
    for row in report["results"]:
        found.setdefault(row["backend"], []).append(row["status"])
    return found


def test_no_row_changes_another(tmp_path):
    dynamic = "import importlib\nnorm = importlib.import_module('impl').norm\n"
    files = {"k.py": SIDE_EFFECTS, "impl.py": NORM, "gain.h": "#define FACTOR 1", "k.cpp": SOURCE}
    for name, text in (("old", NORM), ("new", ZEROS)):
        files |= {f"{name}/kernel.py": "from impl import norm", f"{name}/impl.py": text}
        files |= {f"{name}/dynamic.py": dynamic}
    files |= {
        "std/kernel.py": "import profile\nnorm = profile.norm",
        "std/profile.py": NORM,
    }
    write(tmp_path, files)
    expected = {
        **{f"k.py:{name}": "ok" for name in ("changes_the_process", "sees_no_change", "forks")},
        **{f"k.py:{name}": "ok" for name in ("leaves_a_thread", "sees_no_thread")},
        **{f"old/{name}.py:norm": "ok" for name in ("kernel", "dynamic")},
        **{f"new/{name}.py:norm": "wrong" for name in ("kernel", "dynamic")},
        "std/kernel.py:norm": "ok",
        "torch": "ok",
    }
    flags = ("--backends", ",".join(expected), "--shape", "4x64", "--threads", 2, *CPU)
    found = by_backend(compare("rmsnorm", *flags, status=1, cwd=tmp_path))
    reasons = "\n".join(f"{name}: {row['reason']}" for name, row in found.items())
    assert {name: row["status"] for name, row in found.items()} == expected, reasons
    warned = [name for name, row in found.items() if "thread count" in " ".join(row["warnings"])]
    assert warned == ["k.py:changes_the_process"]
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]


def test_imports_work_as_they_do_in_a_script(tmp_path):
    takes = "norm = {}.norm\n".format
    files = {
        "impl.py": NORM,
        "other/impl.py": ZEROS,
        "inserts.py": "import sys\nsys.path.insert(0, 'other')\nfrom impl import norm",
        # One module has one state, however it is imported.
        "state.py": "",
        "plain_folder/uses.py": "import state\n" + takes("state"),
        "shares.py": "import impl, state\nstate.norm = impl.norm\n"
        "from plain_folder.uses import norm",
        "by_name.py": "import importlib, impl\nassert importlib.import_module('impl') is impl\n"
        + takes("impl"),
        "pickles.py": f"{NORM}import pickle\nassert pickle.loads(pickle.dumps(norm)) is norm",
        "pkg/__init__.py": "",
        "pkg/a.py": "from .b import norm",
        "pkg/b.py": NORM,
        "package.py": "import pkg.a\n" + takes("pkg.a"),
        "deep/own/__init__.py": "",
        "deep/own/b.py": NORM,
        "deep/own/inside.py": "from own.b import norm",
        "std/profile.py": NORM,
        "std/late.py": "def norm(x, weight, eps):\n"
        "    return __import__('profile').norm(x, weight, eps)",
        # Files that it does not import hide nothing.
        "odd/torch.py": "1 / 0",
        "odd/colorsys.py": "1 / 0",
        "odd/wave.py": f"import wave\nwave.open, eval('__imp' + 'ort__')('colorsys')\n{NORM}",
    }
    write(tmp_path, files)
    right = ["shares", "by_name", "pickles", "package", "deep/own/inside", "std/late", "odd/wave"]
    expected = {"inserts.py:norm": "wrong"} | {f"{name}.py:norm": "ok" for name in right}
    flags = ("--backends", ",".join(expected), "--shape", "4x64", *CPU)
    found = by_backend(compare("rmsnorm", *flags, status=1, cwd=tmp_path))
    reasons = "\n".join(f"{name}: {row['reason']}" for name, row in found.items())
    assert {name: row["status"] for name, row in found.items()} == expected, reasons


@pytest.mark.parametrize(
    ("package", "editable"), [("lib/__init__.py", ""), ("lib/a.py", ""), ("src/lib/a.py", "src")]
)
@pytest.mark.parametrize("new", ["../new", "trees/new"])
def test_a_file_imports_from_its_own_checkout(tmp_path, package, editable, new):
    for folder, text in ((old := tmp_path / "old", NORM), (old / new, ZEROS)):
        impl = package.rpartition("/")[0] + "/impl.py"
        write(folder, {package: "", impl: text, "bench/k.py": "from lib.impl import norm"})
        write(folder, {"src/lib/__init__.py": ""} if editable else {})
    env = {"PYTHONPATH": f"{environment()['PYTHONPATH']}:{old / editable}"} if editable else {}
    expected = {"bench/k.py:norm": ["ok"], f"{new}/bench/k.py:norm": ["wrong"]}
    flags = ("--backends", ",".join(expected), "--shape", "4x64", *CPU)
    assert statuses(compare("rmsnorm", *flags, status=1, cwd=old, env=env)) == expected


def test_a_working_folder_whose_name_is_not_utf8_is_no_obstacle(tmp_path):
    write(folder := tmp_path / os.fsdecode(b"caf\xe9"), {"k.py": NORM})
    report = compare("rmsnorm", "--backends", "k.py:norm", "--shape", "4x64", *CPU, cwd=folder)
    assert statuses(report) == {"k.py:norm": ["ok"]}


def test_variants_of_one_source_share_no_statics(tmp_path):
    write(tmp_path, {"gain.h": "#define FACTOR 1", "k.cpp": SOURCE})
    flags = ("--backends", "k.cpp", "--set", "GAIN=1,2", "--shape", "4x64", *CPU)
    # With --profile, all rows are in one process.
    for more in ([], ["--profile"]):
        report = compare("rmsnorm", *flags, *more, status=1, cwd=tmp_path)
        assert statuses(report) == {"k.cpp[GAIN=1]": ["ok"], "k.cpp[GAIN=2]": ["wrong"]}


def test_files_saved_during_a_run_change_no_row(tmp_path):
    saves = f"""
import os, pathlib, time
def norm(x, weight, eps):
    pathlib.Path("impl.py").write_text({ZEROS!r})
    pathlib.Path("late.py").write_text({ZEROS!r})
    pathlib.Path("gain.h").write_text("#define FACTOR 2\\n#define GAIN 1")
    if len(x) == 3:
        time.sleep(600)
    os.abort()
"""
    program = (
        "#!/bin/sh\necho 'time 1'; printf '#!/bin/sh\\nexit 7' > new; chmod +x new; mv new p\n"
    )
    table = "command = ['./p']\nreads = 'regex'\npattern = 'time (?P<time>.)'\nunit = 'us'\n"
    late = "def norm(x, weight, eps):\n    import late\n    return late.norm(x, weight, eps)\n"
    files = {"saves.py": saves, "k.py": "from impl import norm", "impl.py": NORM, "k.cpp": SOURCE}
    files |= {"gain.h": "#define FACTOR 1\n#define GAIN 1", "l.py": late, "late.py": NORM}
    write(tmp_path, {**files, "p": program})
    write(tmp_path, {"xbench.toml": f"[backends.p]\n{table}dtypes = 'float32'\ndevice = 'cpu'"})
    (tmp_path / "p").chmod(0o755)
    # The hang in the second case ends the worker, so a new one loads every file again.
    flags = ("--backends", "saves.py:norm,k.py:norm,l.py:norm,k.cpp,p", "--timeout", 8, *CPU)
    report = compare("rmsnorm", *flags, "--shape", "2x64,3x64", status=1, cwd=tmp_path)
    assert statuses(report) == {
        "saves.py:norm": ["failed", "timeout"],
        **{name: ["ok", "ok"] for name in ("k.py:norm", "l.py:norm", "k.cpp")},
        "p": ["unchecked", "unchecked"],
    }


def test_a_file_that_only_running_finds_is_kept_for_later_processes(tmp_path):
    kernel = f"""
import os, pathlib
impl = eval("__imp" + "ort__")("im" + "pl")

def norm(x, weight, eps):
    pathlib.Path("impl.py").write_text({ZEROS!r})
    if len(x) == 2:
        os.abort()
    return impl.norm(x, weight, eps)
"""
    write(tmp_path, {"k.py": kernel, "impl.py": NORM})
    flags = ("--backends", "k.py:norm", "--shape", "2x64,3x64", *CPU)
    report = compare("rmsnorm", *flags, status=1, cwd=tmp_path)
    assert statuses(report) == {"k.py:norm": ["failed", "ok"]}


@pytest.mark.parametrize(
    ("imports", "file"),
    [
        ("import importlib\nimpl = importlib.import_module('impl')", "bench/impl.py"),
        ("sys.path.insert(0, str(HERE / 'src'))\nimport impl", "bench/src/impl.py"),
        ("sys.path.append(str(HERE.parent / 'kernels'))\nimport impl", "kernels/impl.py"),
    ],
)
def test_resume_notices_a_module_that_is_imported_indirectly(tmp_path, imports, file):
    here = "import pathlib, sys\nHERE = pathlib.Path(__file__).parent\n"
    write(tmp_path, {"bench/k.py": f"{here}{imports}\nnorm = impl.norm", file: NORM})
    flags = ("--backends", "bench/k.py:norm", "--shape", "4x64", "--output", "o.json", *CPU)
    compare("rmsnorm", *flags, cwd=tmp_path)
    write(tmp_path, {file: ZEROS})
    assert "has changed since" in refusal("compare", "rmsnorm", *flags, "--resume", cwd=tmp_path)


def test_run_uses_each_file_as_it_is_now(tmp_path):
    tensors = {"x": torch.ones(2, 4), "weight": torch.ones(4)}

    def first_element(spec):
        return round(float(xbench.run("rmsnorm", f"{tmp_path}/{spec}", **tensors)["y"][0, 0]))

    write(tmp_path, {"a/k.py": "from impl import norm", "a/impl.py": NORM, "k.cpp": SOURCE})
    write(tmp_path, {"b/k.py": "from impl import norm", "b/impl.py": ZEROS})
    write(tmp_path, {"gain.h": "#define FACTOR 1\n#define GAIN 1"})
    assert [first_element(spec) for spec in ("a/k.py:norm", "b/k.py:norm") * 2] == [1, 0] * 2
    assert first_element("k.cpp") == 1
    write(tmp_path, {"a/impl.py": ZEROS, "gain.h": "#define FACTOR 3\n#define GAIN 1"})
    assert [first_element(spec) for spec in ("a/k.py:norm", "k.cpp")] == [0, 3]


@pytest.mark.parametrize("device", DEVICES)
def test_many_rows_run_in_groups_beside_the_baseline(tmp_path, monkeypatch, device):
    counts = """
import psutil, torch

def norm(x, weight, eps, N, counted=[]):
    if not counted:
        counted.append(len(psutil.Process().parent().children()))
        assert counted[0] <= 3, counted
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps) * (1 + (N == 5))
"""
    write(tmp_path, {"k.py": counts})
    monkeypatch.setattr(rows, "MAX_PROCESSES", 3)
    backends = {"k": f"{tmp_path}/k.py:norm", "mine": lambda x, weight, N: x}
    options = {"variants": {"N": range(7)}, "iters": 6, "cache": "hot", "device": device}
    found = xbench.compare("rmsnorm", backends, "2x8,3x8", baseline="k[N=1]", **options).results
    ours = [row for row in found if row.backend.startswith("k[")]
    assert [row.status for row in ours] == 2 * ["ok", "ok", "ok", "ok", "ok", "wrong", "ok"], ours
    for row in (row for row in ours if row.status == "ok"):
        assert row.speedup.baseline == "k[N=1]" and "in groups" in " ".join(row.warnings)
    assert not [p for p in psutil.Process().children() if "fork_server" in " ".join(p.cmdline())]


def test_a_leak_ends_only_its_own_row_and_never_adds_up(tmp_path, monkeypatch):
    leaks = f"""{NORM}
import os, time
kept = []

def by_case(x, weight, eps):
    if not kept or kept[-1][0] != len(x):
        kept.append((len(x), bytearray(b"1") * (40 << 20)))
    assert len(kept) == 1
    return norm(x, weight, eps)

def by_launch(x, weight, eps):
    kept.append(bytearray(b"1") * (4 << 20))
    return norm(x, weight, eps)
"""
    write(tmp_path, {"k.py": leaks})
    monkeypatch.setattr(proxy, "_MAX_KEPT_BYTES", 32 << 20)
    monkeypatch.setattr("xbench.measure.devices.cpu.Cpu.free_bytes", lambda self: 48 << 20)
    backends = [f"{tmp_path}/k.py:by_case", lambda x, weight: x, f"{tmp_path}/k.py:by_launch"]
    options = {"iters": 20, "cache": "hot", "device": "cpu"}
    found = xbench.compare("rmsnorm", backends, "2x8,3x8", **options).results
    assert [row.status for row in found] == 2 * ["ok", "wrong", "failed"]
    assert "leaks memory" in found[2].reason


def test_memory_that_is_taken_once_is_no_leak(tmp_path, monkeypatch):
    """On a GPU, that may have been another program."""
    once = f"""{NORM}
import os
kept = []

def once(x, weight, eps):
    if not kept and os.path.exists("{tmp_path}/now"):
        kept.append(bytearray(b"1") * (64 << 20))
    return norm(x, weight, eps)
"""
    write(tmp_path, {"k.py": once})
    refuse_leak = proxy._RemoteSession._refuse_leak

    def after_a_sample(*arguments):
        (tmp_path / "now").touch()
        refuse_leak(*arguments)

    monkeypatch.setattr(proxy._RemoteSession, "_refuse_leak", after_a_sample)
    monkeypatch.setattr(proxy, "_MAX_KEPT_BYTES", 32 << 20)
    monkeypatch.setattr("xbench.measure.devices.cpu.Cpu.free_bytes", lambda self: 48 << 20)
    backends = [f"{tmp_path}/k.py:once", lambda x, weight: x]
    row, _ = xbench.compare("rmsnorm", backends, "2x8", iters=8, cache="hot", device="cpu").results
    assert (row.status, row.reason) == ("ok", None)


def test_a_callable_leaves_the_callers_allocator_reusing_memory():
    script = """
import resource, torch, xbench

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        bytearray(b"1") * (8 << 20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

xbench.compare("softmax", [lambda x: x.softmax(-1)], (2, 8), iters=1, cache="hot", device="cpu")
assert faults() < 3 * (8 << 20) // 4096
"""
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
